"""Where the launchers are, and the verdict that jobs/train.py must get under each."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness import DEPS, READER, marked, read_report, reader
from harness.expect import expect_fault

INSTALLED = DEPS / "launchers/bin"
PATH = os.pathsep.join(map(str, [INSTALLED, READER.parent, os.environ["PATH"], "/usr/sbin"]))
PYTHON = INSTALLED / "python"
JOBS = Path(__file__).with_name("jobs")
TRAIN = JOBS / "train.py"

# The harness's PYTHONPATH would hide the real torch behind the simulator's.
ENV = {"PATH": PATH, "PYTHONPATH": JOBS, "CUDASIM_DEVICES": 4}
MARKS = [
    pytest.mark.sim,
    pytest.mark.unsanitized("address", "thread", reason="the runtime would be preloaded into the launchers"),
]


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"needs {program}, which tests/launchers/install installs")


def attempts(*paths):
    """Each attempt's job, number, kind, blamed ranks and count of ranks seen, oldest first."""
    runs = json.loads(reader("list", "--format", "json", *paths).stdout or "{}").get("runs", [])
    return [(run["job"], run["attempt"], run["kind"], run["ranks"], run["seen"]) for run in runs]


def expect_verdict(*arguments, rank, attempt=1):
    """`report` with these arguments blames that rank's bad lookup. Returns the job's label."""
    report = read_report(*arguments)
    expect_fault(report, [rank], "indexSelect", marked(TRAIN, "fault"))
    assert (report.json["run"]["attempt"], report.stderr) == (attempt, "")
    return report.json["run"]["job"]


def log_of(job):
    """A file with what the launcher itself wrote."""
    log = job.folder / "launcher.log"
    log.write_text(job.stdout + job.stderr)
    return log
