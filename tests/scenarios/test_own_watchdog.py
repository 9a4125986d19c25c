"""Any program's abort over a time-out is a symptom, and a crash during a wait is still a crash."""

import signal

import pytest

from harness import marked
from harness.expect import expect_finding

PROGRAM = "tests/programs/own_watchdog.cu"


def report_of(launch, case):
    job = launch(PROGRAM, case, ranks=2)
    assert job.wait_until(lambda: job.ranks[0].status, "the death of rank 0") == -signal.SIGABRT
    return job.report()


@pytest.mark.parametrize("case", ["on_a_thread", "after_clean_up", "after_a_dump_and_clean_up", "on_the_main_thread"])
def test_the_late_rank_is_blamed(launch, case):
    expect_finding(report_of(launch, case), "rank_stalled", [1])


@pytest.mark.parametrize(
    ("case", "line"),
    [
        ("crash_after_one_query", "one query"),
        ("crash_long_after_polling", "long after"),
        ("crash_once_the_work_is_done", "done"),
        ("crash_after_the_job_went_on", "went on"),
        ("crash_while_working_between_queries", "working"),
        ("crash_over_a_bad_index", "bad index"),
    ],
)
def test_a_crash_of_a_thread_that_had_polled_is_its_own(launch, case, line):
    expect_finding(report_of(launch, case), "host_crash", [0], marked(PROGRAM, line))


def test_an_abort_over_a_refused_query_is_no_time_out(launch):
    expect_finding(report_of(launch, "crash_after_a_refused_query"), "cuda_error", [0], marked(PROGRAM, "refused"))
