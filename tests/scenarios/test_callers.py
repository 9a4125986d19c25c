"""The callers that the simulator can run too. Those that need a GPU are in tests/gpu."""

import pytest

from harness import marked
from harness.expect import expect_fault, expect_healthy_then_fault


@pytest.mark.sim
@pytest.mark.parametrize(
    ("program", "kernel"),
    [("tests/programs/collectives_loop.cu", "update_weight"), ("tests/scenarios/jobs/ctypes_caller.py", "index")],
    ids=["cpp", "ctypes"],
)
def test_no_false_alarm_and_then_a_planted_fault(launch, program, kernel):
    report = expect_healthy_then_fault(launch(program, 200, ranks=2), 200)
    expect_fault(report, [1], kernel, marked(program, "fault"))
