"""A Python exception is the verdict, and the ranks that it leaves waiting are its victims."""

import pytest

from harness import marked
from harness.expect import (
    await_verdict,
    cancel_when_idle,
    expect_finding,
    expect_healthy,
    expect_mentions,
    expect_same_from_log,
)

JOB = "tests/scenarios/jobs/on_the_host.py"


def test_on_one_rank(run):
    example = "examples/exception.py"
    job = run(example, ranks=2, torchrun=True)
    report = job.report()
    expect_finding(report, "exception", [1], marked(example, "raise"))
    assert report.verdict["exception"] == {"type": "KeyError", "message": "'text'"}
    assert [frame["function"] for frame in report.verdict["stack"]] == ["length_of", "<module>"]
    expect_same_from_log(job, report)


def test_on_all_ranks_alike(run):
    job = run(JOB, "all_raise", ranks=2)
    report = job.report()
    expect_finding(report, "exception", [0, 1], marked(JOB, "all"))
    expect_same_from_log(job, report)


def test_an_exit_that_hangs(launch):
    job = launch(JOB, "exit_hangs", ranks=2)
    report = await_verdict(job, "exception", rank=1)
    expect_finding(report, "exception", [1], marked(JOB, "raise"))
    expect_same_from_log(job, report)


@pytest.mark.parametrize("case", ["finally_hangs", "barrier_in_finally"])
def test_a_finally_block_that_hangs(launch, case):
    report = cancel_when_idle(launch(JOB, case, ranks=2))
    expect_finding(report, "exception", [1], marked(JOB, "raise"))
    expect_mentions(report, "its clean-up hung at")


def test_a_rank_that_prints_its_exception_and_leaves(launch):
    job = launch(JOB, "leaves_quietly", ranks=2, env={"NCCLGUARD_STALL": 2})
    expect_finding(await_verdict(job, "exception"), "exception", [1], marked(JOB, "raise"))


def test_errors_that_the_job_gets_past_leave_nothing(run):
    report = expect_healthy(run(JOB, "gets_past_errors", ranks=2))
    assert [report.json["findings"], *(process["incidents"] for process in report.json["processes"])] == [[], [], []]
