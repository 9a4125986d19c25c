"""Guard kernels and nodes that no capture made pass no launch hook, and must not move the blame to their neighbours."""

import pytest

from harness import marked
from harness.expect import await_verdict, expect_fault, expect_finding, expect_healthy

PROGRAM = "tests/programs/unrecorded_work.cu"
EXACT = {"NCCLGUARD_TAGS": "exact"}


def test_a_fault_in_a_captured_guard_kernel_is_its_collectives(launch):
    report = await_verdict(launch(PROGRAM, "freed", ranks=2, env=EXACT), "device_fault", rank=0)
    expect_finding(report, "device_fault", [0], marked(PROGRAM, "collective"))


def test_a_node_added_after_the_capture_is_not_charged_to_a_captured_kernel(run):
    report = run(PROGRAM, "added_node", ranks=1, env=EXACT).report()
    expect_fault(report, [0], "store_at", marked(PROGRAM, "added"), stream=".")


@pytest.mark.sim
def test_the_guard_kernels_leave_another_gpus_memory_alone(run):
    coverage = expect_healthy(run(PROGRAM, "other_gpu", ranks=1, env={"CUDASIM_DEVICES": 2})).json["coverage"]
    assert (coverage["collectives"], coverage["checks"].get("output_canary", 0)) == (1, 0)
