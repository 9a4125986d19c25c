"""Real frameworks' graphs under marks, and what the real driver says of a fault."""

import pytest

from harness import Line, marked
from harness.expect import await_verdict, expect_fault, expect_healthy, expect_mentions

SERVER = "tests/gpu/jobs/graph_server.py"


@pytest.mark.parametrize("connections", [None, 1])
def test_a_stale_slot_in_a_captured_step_names_its_kernel_line_and_page(launch, connections):
    job = launch(SERVER, "stale_slot", ranks=2, env={"CUDA_DEVICE_MAX_CONNECTIONS": connections})
    job.wait_until(lambda: job.ranks[1].status is not None, "the fault")
    report = await_verdict(job, "device_fault", rank=1)
    expect_fault(report, [1], "append_row", marked(SERVER, "append"), stream=".")
    assert (report.verdict["graph"]["replay"], report.verdict["fault"]["access"]) == (12, "write")
    expect_mentions(report, "write to page 0x")


def test_a_triton_kernels_instruction_has_its_source_line(run):
    report = run(SERVER, "misaligned", ranks=1).report()
    expect_fault(report, [0], "append_row", marked(SERVER, "append"), stream=".")
    assert Line.of(report.verdict["fault"]["source"]) == marked(SERVER, "store")
    assert report.verdict["confidence"] == "proved"


def test_an_instruction_of_pytorchs_own_is_found_beside_a_busy_stream(run):
    script = "tests/gpu/jobs/misaligned_view.py"
    report = run(script, ranks=1).report()
    expect_fault(report, [0], "reduce_kernel", None)
    assert report.verdict["fault"]["pc_offset"] is not None
    assert report.verdict["fault"]["allocation"]["relation"] == "inside"


def test_xla_computes_the_same_with_marks_in_its_graphs(run):
    script = "tests/gpu/jobs/jax_graphs.py"
    flags = "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer=+CONDITIONAL,+WHILE"
    env = {"XLA_FLAGS": flags, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    job = run(script, env=env)
    assert expect_healthy(job).json["coverage"]["replayed_kernels"] > 0
    assert job.stdout == run(script, env=env, shim=False).stdout
