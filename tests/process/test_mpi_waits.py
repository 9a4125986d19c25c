"""Waits in an MPI that gets little CPU time. tests/launchers has the real ones."""

import time

import pytest

from harness import marked
from harness.expect import await_finding, await_report

JOB = "tests/launchers/jobs/in_mpi.py"


@pytest.mark.sim
def test_the_verdict_stands_while_a_rank_waits_on_a_crowded_host(launch, build):
    job = launch(JOB, build("starved_mpi.c", "libmpi.so"), ranks=2, env={"NCCLGUARD_STALL": 2})
    await_finding(job, "rank_stalled", [0], marked(JOB, "hang"))
    last_miss = time.monotonic()

    def has_stood_for_six_snapshots(report):
        nonlocal last_miss
        if report.kind != "rank_stalled":
            last_miss = time.monotonic()
        return time.monotonic() - last_miss >= 6

    assert await_report(job, has_stood_for_six_snapshots, "a verdict that stands").ranks == [0]
