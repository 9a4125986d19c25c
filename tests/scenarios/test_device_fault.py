"""A sticky error is traced to its kernel, stream and line on the first run, with no setting but LD_PRELOAD."""

import re

from harness import marked
from harness.expect import expect_fault


def test_a_row_beyond_an_embedding_is_named_amid_matrix_products(run):
    script = "examples/device_fault.py"
    job = run(script, ranks=2, torchrun=True)
    assert job.statuses != [0]
    report = job.report()
    expect_fault(report, [1], "indexSelect|gather", marked(script, "fault"))
    conditions = re.findall(r"Assertion `(.*?)` failed", job.ranks[1].stderr)
    assert " ".join(report.text.split()).count(conditions[0]) == 1


def test_a_compute_fault_that_a_collective_meets_is_no_nccl_error(run):
    script = "tests/scenarios/jobs/wild_read.py"
    report = run(script, ranks=2, torchrun=True).report()
    expect_fault(report, [1], "reduce_kernel", marked(script, "fault"))
    assert report.verdict["error"]["code"] == 700
    assert report.verdict["action"] == "investigate"  # a bad GPU could have caused it too


def test_a_cpp_program_gets_its_kernel_stream_and_line_named(run):
    program = "examples/device_fault.cu"
    job = run(program)
    assert job.statuses == [1]
    assert "ncclguard report" in job.stderr
    report = job.report()
    expect_fault(report, report.ranks, "scatter_values", marked(program, "fault"), stream=r"^stream \d")
    assert [place["pid"] for place in report.verdict["where"]] == [job.ranks[0].pid]
    assert report.verdict["error"]["code"] == 700
