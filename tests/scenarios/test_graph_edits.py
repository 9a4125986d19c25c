"""A program sees only its own nodes, and can change its graphs as it could without the shim."""

import pytest

from harness.expect import expect_healthy

PROGRAM = "tests/programs/graph_edits.cu"
CASES = [
    "counts",
    "sets_nodes",
    "sets_an_inner_node",
    "updates",
    "updates_at_every_step",
    "urgent_stream",
    "recaptures",
    "allocates",
]
# On the simulator's timer these kernels are so short that their marks are thinned, as on a GPU.
SHORT_KERNELS = {"CUDASIM_KERNEL_NS": 3000}


@pytest.mark.parametrize("case", [*CASES, pytest.param("has_a_condition", marks=pytest.mark.gpu)])
def test_the_program_sees_what_it_sees_without_the_shim(run, case):
    bare = run(PROGRAM, case, shim=False)
    if "no recapture" in bare.stdout:
        pytest.skip("the driver is older than CUDA 13.3")
    assert bare.statuses == [0]
    assert "values" in bare.stdout
    for tags in ("launch", "exact"):
        job = run(PROGRAM, case, env={"NCCLGUARD_TAGS": tags, **SHORT_KERNELS})
        assert job.stdout == bare.stdout
        expect_healthy(job)


@pytest.mark.sim
def test_a_graph_that_cannot_be_cloned_can_be_updated_at_every_step(run):
    env = {"CUDASIM_INJECT": "call=cuGraphClone,code=801"}
    cases = ("updates", "updates_at_every_step", "updates_from_itself")
    assert run(PROGRAM, *cases, env=env).stdout == run(PROGRAM, *cases, shim=False).stdout


@pytest.mark.sim
@pytest.mark.parametrize(
    "call", ["cuGraphClone", "cuGraphAddKernelNode", "cuGraphNodeGetDependencies", "cuGraphKernelNodeSetAttribute"]
)
def test_a_driver_that_refuses_the_shims_own_calls_changes_nothing(run, call):
    cases = ("counts", "updates_at_every_step")
    env = {"CUDASIM_INJECT": f"call={call},nth={45 if call != 'cuGraphClone' else 1},code=801"}
    assert run(PROGRAM, *cases, env=env).stdout == run(PROGRAM, *cases, shim=False).stdout
