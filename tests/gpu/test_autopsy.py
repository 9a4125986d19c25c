"""The driver's core dump settles a fault, down to block and thread where the warp is still there."""

import signal

import pytest

from harness import caught_fault, marked
from harness.expect import expect_fault, expect_mentions

AUTOPSY = {"NCCLGUARD_AUTOPSY": 1}
TIMEOUT = 25


def expect_proved_by_the_dump(report, *fault, **options):
    expect_fault(report, *fault, **options)
    assert report.verdict["confidence"] == "proved"
    expect_mentions(report, "the driver's core dump names it")


@pytest.mark.parametrize(
    ("program", "kernel", "patterns"),
    [
        pytest.param("tests/programs/wild_read.cu", "fetch_value", [r"block \[3,0,0\], thread \[5,0,0\]"], id="read"),
        pytest.param("examples/device_fault.cu", "scatter_values", [], id="write"),  # its warp ends before the fault
    ],
)
def test_a_wild_access_is_proved(run, program, kernel, patterns):
    job = run(program, ranks=1, env=AUTOPSY, timeout=TIMEOUT)
    assert job.statuses == [-signal.SIGABRT]
    report = job.report()
    expect_proved_by_the_dump(report, [0], kernel, marked(program, "fault"), stream=r"^stream \d")
    expect_mentions(report, "illegal address", *patterns)


def test_a_fault_on_one_of_two_pytorch_ranks_is_proved(launch):
    script = "tests/scenarios/jobs/wild_read.py"
    job = launch(script, ranks=2, rank_env={1: AUTOPSY}, timeout=TIMEOUT)
    job.wait_until(lambda: job.ranks[1].status, "the death of rank 1")
    expect_proved_by_the_dump(job.report(), [1], "reduce_kernel", marked(script, "fault"))


# PyTorch's sleeping kernel counts the GPU's clock, and beside a dozen other processes it has outlasted the time-out.
@pytest.mark.alone
def test_a_watchdog_with_work_to_poll_does_not_cut_the_dump_short(run):
    job = run(caught_fault.SCRIPT, "--light", ranks=1, env={**AUTOPSY, "NCCLGUARD_ON_ABORT": "abort"}, timeout=TIMEOUT)
    assert job.statuses == [-signal.SIGABRT]
    expect_proved_by_the_dump(job.report(), [0], "index_elementwise_kernel", marked(caught_fault.SCRIPT, "fault"))
