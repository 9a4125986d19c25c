"""Runs programs under the shim, over the simulator or on a real GPU, and reads the verdict."""

from harness.backend import BUILD, DEPS, READER, ROOT, SHIM, Backend
from harness.job import Job, Rank
from harness.report import Report, read_report, reader
from harness.source import Line, marked
from harness.waiting import wait_until

__all__ = [
    "BUILD",
    "DEPS",
    "READER",
    "ROOT",
    "SHIM",
    "Backend",
    "Job",
    "Line",
    "Rank",
    "Report",
    "marked",
    "read_report",
    "reader",
    "wait_until",
]
