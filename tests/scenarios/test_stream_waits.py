"""Where a stream waits for something other than its own work, that wait is what is stuck."""

import time

import pytest

from harness import marked, read_report
from harness.expect import await_finding, expect_fault, expect_healthy, expect_nothing_found

PROGRAM = "tests/programs/stream_waits.cu"
STALL_SECONDS = 2
QUICK_STALL = {"NCCLGUARD_STALL": STALL_SECONDS}


@pytest.mark.parametrize(
    ("case", "call"),
    [("value", "cuStreamWaitValue32"), ("batch", "cuStreamBatchMemOp"), ("host_function", "cuLaunchHostFunc")],
)
def test_the_wait_is_named_and_not_the_kernel_behind_it(launch, case, call):
    job = launch(PROGRAM, case, ranks=1, env=QUICK_STALL)
    report = await_finding(job, "rank_stalled", [0], marked(PROGRAM, case))
    job.wait_for("ncclguard: {")
    (job.folder / "log.txt").write_text(job.stderr)
    for each in report, read_report(job.folder / "log.txt"):
        assert call in each.verdict["summary"]
        assert each.verdict["kernel"] is None
        assert ("the value 7 at 0x" in each.text) == (case != "host_function")
    job.open_gate("released")
    assert job.wait().stdout.endswith(" = 2\n")
    expect_nothing_found(job)


def test_a_wait_with_nothing_behind_it_is_no_stall(launch):
    job = launch(PROGRAM, "nothing_behind", ranks=1, env=QUICK_STALL)
    job.reach_gate("released")
    time.sleep(2.5 * STALL_SECONDS)
    job.open_gate("released")
    expect_healthy(job.wait())


def test_a_wait_that_holds_up_another_streams_collective_is_named(launch):
    job = launch(PROGRAM, "collective_behind_an_event", ranks=2, env=QUICK_STALL)
    await_finding(job, "rank_stalled", [1], marked(PROGRAM, "value"))


def test_a_wait_that_holds_nothing_up_is_not_blamed_for_a_late_rank(launch):
    report = await_finding(launch(PROGRAM, "idle_beside_a_late_rank", ranks=3, env=QUICK_STALL), "rank_stalled", [2])
    assert "cuStreamWaitValue32" not in report.text


def test_a_kernel_behind_a_wait_is_not_blamed_for_another_streams_fault(run):
    report = run(PROGRAM, "fault_elsewhere", ranks=1).report()
    expect_fault(report, [0], "store_at", marked(PROGRAM, "elsewhere"), stream=r"^stream \d")
