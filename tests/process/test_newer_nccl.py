"""Collectives with a configuration of their own, and those that NCCL runs on copy engines."""

import pytest

from harness.compare import run_beside_plain
from harness.expect import expect_finding, expect_healthy

PROGRAM = "tests/programs/newer_nccl.cu"
NO_FREE_SM = {"CUDASIM_INJECT": "kernel=ncclguard_,code=hang"}  # a kernel of the shim's would never end


@pytest.mark.parametrize("canary", ["watch", "strict"])
def test_configured_collectives_are_numbered_and_guarded_with_the_plain_ones(launch, canary):
    job = run_beside_plain(launch, PROGRAM, "configured", ranks=2, env={"NCCLGUARD_CANARY": canary})
    coverage = expect_healthy(job).json["coverage"]
    assert (coverage["collectives"], coverage["checks"]["extent"]) == (2 * 8, 2 * 8)
    assert coverage["outputs_compared"] == 3  # all-reduce, broadcast and all-gather


def test_a_configured_collective_that_differs_is_a_mismatch(run):
    expect_finding(run(PROGRAM, "configured_mismatch", ranks=3).report(), "collective_mismatch", [0])


@pytest.mark.parametrize(
    ("case", "env"),
    [
        ("zero", {}),
        ("zero", {"NCCLGUARD_CANARY": "strict"}),
        ("zero_for_the_call", {}),
        ("zero_in_a_graph", {"CUDASIM_INJECT": "kernel=ncclguard_open,code=hang"}),  # marks follow only kernels
        ("put", {}),
        ("default", {"NCCL_CTA_POLICY": "2"}),
        ("default", {"NCCL_CTA_POLICY": "efficiency|Zero"}),
    ],
)
def test_an_operation_on_copy_engines_gets_host_checks_alone(run, case, env):
    coverage = expect_healthy(run(PROGRAM, case, ranks=2, env={**NO_FREE_SM, **env})).json["coverage"]
    assert {check: count for check, count in coverage["checks"].items() if count} == {"extent": 2}
    assert {reason: count for reason, count in coverage["skipped"].items() if count} == {"copy_engine": 2}


@pytest.mark.parametrize("case", ["default", "default_for_the_call", "zero_outside_windows", "zero_reduction"])
def test_an_operation_that_needs_a_kernel_anyway_is_guarded(run, case):
    coverage = expect_healthy(run(PROGRAM, case, ranks=2)).json["coverage"]
    assert (coverage["checks"]["output_canary"], coverage["skipped"]["copy_engine"]) == (2, 0)
