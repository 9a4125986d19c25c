"""The kernel that faults inside a graph is named on the first run, however the graph was made."""

import pytest

from harness import Line, marked
from harness.expect import await_verdict, expect_fault, expect_finding

PROGRAM = "tests/programs/graph_faults.cu"
HELPERS = "tests/programs/graphs.cuh"
SCATTER = marked(PROGRAM, "scatter")
POSITION = 20  # of the faulting kernel


def expect_node(report, kernel, line, replay, ranks=(0,)):
    expect_fault(report, list(ranks), kernel, line, stream=".")
    assert (report.verdict["graph"]["replay"], report.verdict["graph"]["position"]) == (replay, POSITION)


def kernels_of(report):
    return [candidate["kernel"].partition("(")[0] for candidate in report.verdict["candidates"]]


@pytest.mark.parametrize("case", ["captured", "cloned", "updated", "beside_memsets", "after_a_join", "dependents"])
def test_a_captured_kernel_is_named_with_its_line(run, case):
    expect_node(run(PROGRAM, case, ranks=1).report(), "scatter_rows", SCATTER, replay=2)


@pytest.mark.parametrize("connections", [None, 1])
def test_a_kernel_between_collectives_is_named(launch, connections):
    job = launch(PROGRAM, "between_collectives", ranks=2, env={"CUDA_DEVICE_MAX_CONNECTIONS": connections})
    expect_node(await_verdict(job, "device_fault", rank=1), "scatter_rows", SCATTER, replay=2, ranks=[1])


@pytest.mark.parametrize(("case", "replay"), [("node_by_node", 1), ("node_set", 2), ("fills_the_gpu", 1)])
def test_a_node_that_was_added_by_hand_is_named(run, case, replay):
    expect_node(run(PROGRAM, case, ranks=1).report(), "store_at", marked(HELPERS, "add_node"), replay)


def test_a_kernel_in_a_child_graph_has_the_line_that_added_the_child(run):
    expect_node(run(PROGRAM, "in_a_child", ranks=1).report(), "scatter_rows", marked(HELPERS, "add_child"), replay=2)


@pytest.mark.parametrize("case", ["urgent_stream", "urgent_stream_later"])
def test_a_stream_keeps_its_priority_and_the_kernel_after_a_plain_mark_is_a_candidate(run, case):
    report = run(PROGRAM, case, ranks=1).report()
    expect_finding(report, "device_fault", [0])
    assert (report.verdict["kernel"], sorted(kernels_of(report))) == (None, ["add", "store_at"])


def test_tiny_kernels_leave_a_few_candidates(run):
    report = run(PROGRAM, "tiny_kernels", ranks=1, env={"CUDASIM_KERNEL_NS": 1000}).report()
    expect_finding(report, "device_fault", [0])
    assert len(kernels_of(report)) == 8
    assert Line.of(report.verdict["candidates"][0]["site"]) == SCATTER


@pytest.mark.sim
def test_marks_that_can_be_afforded_go_around_the_likeliest_culprit(run):
    report = run(PROGRAM, "tiny_kernels", ranks=1, env={"CUDASIM_KERNEL_NS": 4000}).report()
    expect_fault(report, [0], "scatter_rows", SCATTER, stream=".")


def test_a_graph_that_allocates_has_no_marks_and_blames_no_kernel(run):
    report = run(PROGRAM, "allocates", ranks=1).report()
    expect_finding(report, "device_fault", [0])
    assert (report.verdict["kernel"], kernels_of(report)) == (None, ["scatter_rows", "add"])
