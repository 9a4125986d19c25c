"""Drives the job that catches a device fault and runs on, which the tests of the last chance share."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Any

from harness.expect import expect_fault
from harness.job import Job, Rank
from harness.report import Report
from harness.source import marked

SCRIPT = "tests/scenarios/jobs/caught_fault.py"
WATCHDOG_ABORT = "terminate called"  # libstdc++ says so just before it aborts
# Where one rank dies at once, the other's watchdog may meet NCCL's error first, and then sleeps four times this long.
SHORT_DUMP_WAIT = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 100}


def starter(launch: Callable[..., Job], simulated: bool) -> Callable[..., Job]:
    flags = ["--light"] if simulated else []

    def start(*arguments: str, **options: Any) -> Job:
        return launch(SCRIPT, *flags, *arguments, **{"ranks": 2, **options})

    return start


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


def expect_index_fault(report: Report) -> None:
    expect_fault(report, [0, 1], "index_elementwise_kernel", marked(SCRIPT, "fault"))
    assert report.verdict["error"]["code"] == 710
