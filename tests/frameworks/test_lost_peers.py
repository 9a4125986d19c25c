"""A watchdog's abort over a time-out or a dead peer takes its course, and the report blames that peer."""

import signal

import pytest

from harness import read_report
from harness.caught_fault import SHORT_DUMP_WAIT
from harness.expect import expect_finding, expect_healthy, expect_mentions

LATE_RANK = "tests/frameworks/jobs/late_rank.py"
TIMED_OUT = ("Operation timed out", "collective operation timeout")


def expect_stalled(job):
    report = job.report()
    expect_finding(report, "rank_stalled", [1])
    assert report.line.file == "support.py"
    return report


def test_a_time_out_with_pytorchs_defaults_under_torchrun(run, has_nccl2_by_default):
    job = run(LATE_RANK, ranks=2, torchrun=True, env={} if has_nccl2_by_default else SHORT_DUMP_WAIT, timeout=150)
    assert "SIGABRT" in job.launcher.stderr
    expect_mentions(expect_stalled(job), "rank 0 gave up")


def test_a_time_out_still_aborts_and_the_absent_rank_is_blamed(launch, each_backend):
    job = launch(LATE_RANK, ranks=2, env={**each_backend, **SHORT_DUMP_WAIT})
    assert job.wait_until(lambda: job.ranks[0].status, "the death of rank 0") == -signal.SIGABRT
    expect_mentions(expect_stalled(job), "rank 0 gave up")
    (job.folder / "log.txt").write_text(job.stderr)
    logged = read_report(job.folder / "log.txt")  # rank 1 has printed nothing
    assert (logged.kind, [each["rank"] for each in logged.verdict["candidates"]]) == ("unknown", [1])


@pytest.fixture
def arrive_late(launch, has_nccl2_by_default):
    """Runs a job whose late rank arrives between rank 0's time-out and its abort."""

    def start(script, ranks, handling=3):
        wait = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 4000 if has_nccl2_by_default else 1000}
        job = launch(script, ranks=ranks, env={**SHORT_DUMP_WAIT, **wait, "TORCH_NCCL_ASYNC_ERROR_HANDLING": handling})
        job.wait_until(lambda: any(words in job.ranks[0].stderr for words in TIMED_OUT), "the time-out")
        job.open_gate("late")
        job.wait_until(lambda: job.ranks[0].status, "the death of rank 0")
        return job

    return start


@pytest.mark.parametrize("handling", [1, 3])
def test_a_rank_that_arrives_between_the_time_out_and_the_abort_is_blamed(arrive_late, handling):
    """It then waits for the rank that has timed out, or finds that rank's communicator gone."""
    expect_mentions(expect_stalled(arrive_late(LATE_RANK, 2, handling)), "after rank 0 had timed out")


def test_a_late_rank_that_was_held_up_outside_nccl_is_not_blamed(arrive_late):
    verdict = arrive_late("tests/frameworks/jobs/held_up_in_gloo.py", 3).report().verdict
    assert (verdict["kind"], verdict["ranks"]) == ("unknown", [])
    assert [each["rank"] for each in verdict["candidates"]] == [1, 2]


def test_a_dead_peer(launch, each_backend):
    job = launch("examples/rank_died.py", ranks=2, env={**each_backend, **SHORT_DUMP_WAIT})
    assert job.wait().statuses == [-signal.SIGABRT, -signal.SIGKILL]
    expect_finding(job.report(), "rank_died", [1])


def test_a_dead_peer_under_torchrun(run):
    expect_finding(run("examples/rank_died.py", ranks=2, torchrun=True).report(), "rank_died", [1])


def test_a_healthy_job_makes_no_call_that_the_shim_cannot_watch(run):
    coverage = expect_healthy(run("tests/frameworks/jobs/healthy.py", ranks=2, torchrun=True)).json["coverage"]
    assert coverage["unwatched_calls"] == []
    assert coverage["checks"]["extent"] >= 2 * 3
