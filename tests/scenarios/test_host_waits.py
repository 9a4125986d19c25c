"""Hangs that are cancelled before a stall is recorded, and waits outside NCCL."""

from harness import marked
from harness.expect import await_finding, await_report, cancel_when_idle, expect_finding, expect_mentions

JOB = "tests/scenarios/jobs/on_the_host.py"
HANG = marked(JOB, "hang")


def test_a_cancelled_hang_says_who_waited_for_whom(launch):
    report = cancel_when_idle(launch(JOB, "late", ranks=2))
    expect_finding(report, "rank_stalled", [1], HANG)
    expect_mentions(report, r"rank 0 had waited \d+ s for it")


def test_a_wait_before_any_communicator_exists(launch):
    job = launch(JOB, "late_to_join", ranks=2, env={"NCCLGUARD_STALL": 3})
    job.wait_for("stuck", rank=0)
    await_finding(job, "rank_stalled", [0], HANG)


def test_a_rank_that_times_out_on_the_host_is_the_victim(run):
    report = run(JOB, "times_out", ranks=2, torchrun=True).report()
    expect_finding(report, "rank_stalled", [1], HANG)
    expect_mentions(report, "rank 0 timed out on the host")


def test_a_job_that_stands_still_is_not_simply_retried(launch):
    job = launch(JOB, "all_idle", ranks=2)
    job.wait_for("stuck")
    live = await_report(job, lambda report: report.verdict["idle_seconds"] >= 5)
    assert (live.kind, live.exit_code) == ("none", 0)
    expect_mentions(live, rf"stands at ranks 0, 1: \S*{HANG}")
    report = cancel_when_idle(job)
    expect_finding(report, "terminated", [], HANG)
    assert report.verdict["action"] == "investigate"
    expect_mentions(report, r"no progress for \d+ s")
