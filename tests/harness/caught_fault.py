"""Drives the job that catches a device fault and runs on, which the tests of the last chance share."""

from __future__ import annotations

import re
import time

from harness.expect import expect_fault
from harness.job import Job, Rank
from harness.report import Report
from harness.source import marked

SCRIPT = "tests/frameworks/jobs/caught_fault.py"
RESCUE = "in place of the process"  # the shim's words for it
KERNEL = "index_elementwise_kernel"
# Before some aborts PyTorch waits this long for dumps, or four times as long. The default is 15 s.
# A dump with stack traces takes seconds.
SHORT_DUMP_WAIT = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 100, "TORCH_INCLUDE_STACK_TRACE": 0}


def times(rank: Rank, word: str) -> list[float]:
    """When the rank printed this word, on the clock of time.monotonic."""
    return [float(text) for text in re.findall(rf"^{word} ([\d.]+)\n", rank.stdout, re.MULTILINE)]


def printed_for(rank: Rank) -> float:
    """Seconds from the catch to the rank's last sign of life."""
    return times(rank, "alive")[-1] - times(rank, "caught")[0]


def expect_printing_after(job: Job, seconds: float) -> None:
    """Both ranks still print this long from now."""
    mark = time.monotonic() + seconds
    job.wait_until(lambda: all(max(times(rank, "alive"), default=0) > mark for rank in job.ranks), "further output")


def expect_index_fault(report: Report, ranks: list[int] | None = None) -> None:
    expect_fault(report, ranks or [0, 1], KERNEL, marked(SCRIPT, "fault"))
    assert report.verdict["error"]["code"] == 710
