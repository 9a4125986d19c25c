"""The oldest driver and GPU that are supported take other paths through the shim."""

import pytest

from harness import marked
from harness.expect import expect_fault, expect_finding, expect_healthy

OLD = {"CUDA 12.0": {"CUDASIM_DRIVER_VERSION": 12000}, "Turing": {"CUDASIM_COMPUTE_MAJOR": 7}}
PLATFORMS = pytest.mark.parametrize("env", OLD.values(), ids=OLD)
BREACH = "tests/programs/collectives_breach.cu"
HEALTHY = "tests/programs/collectives_healthy.cu"


@PLATFORMS
def test_a_fault_is_named(run, env):
    program = "examples/device_fault.cu"
    report = run(program, ranks=1, env=env).report()
    expect_fault(report, [0], "scatter_values", marked(program, "fault"), stream=r"^stream \d")


@PLATFORMS
def test_a_breach_is_found(run, env):
    report = run(BREACH, "overwrite_input", ranks=2, env=env).report()
    expect_finding(report, "buffer_corruption", [0], marked(BREACH, "pending"))


def test_without_dependent_launches_one_connection_gets_no_guard_kernels(run):
    job = run(HEALTHY, "overlap", ranks=2, env={**OLD["Turing"], "CUDA_DEVICE_MAX_CONNECTIONS": 1})
    assert job.stdout == "overlapped\n"
    assert expect_healthy(job).json["coverage"]["skipped"]["single_connection"] == 2 * 2
