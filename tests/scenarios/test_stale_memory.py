"""Faults from memory that was freed while a graph or a queued collective still needed it."""

import re

from harness import Line, marked
from harness.expect import await_verdict, expect_fault, expect_finding, expect_mentions

SCRIPT = "tests/scenarios/jobs/stale_graph.py"


def test_a_graph_that_writes_to_a_freed_workspace(run):
    report = run(SCRIPT, ranks=1).report()
    expect_finding(report, "device_fault", [0])
    suspects = [report.verdict, *report.verdict["candidates"]]
    kernels = [each["kernel"] for each in suspects if Line.of(each["site"]) == marked(SCRIPT, "write")]
    assert kernels
    assert re.search("(?i)fill", kernels[0])
    expect_mentions(report, r"graph 1\b", r"replay 3\b", "freed", marked(SCRIPT, "free"))


def test_exact_tags_name_the_kernel_inside_the_graph(run):
    report = run(SCRIPT, ranks=1, env={"NCCLGUARD_TAGS": "exact"}).report()
    expect_fault(report, [0], "(?i)fill", marked(SCRIPT, "write"), stream=".")
    assert report.verdict["confidence"] == "proved"


def test_a_collective_whose_buffer_was_unmapped_while_it_was_queued(launch):
    program = "tests/programs/collectives_breach.cu"
    report = await_verdict(launch(program, "free_queued", ranks=2), "device_fault", rank=0)
    expect_fault(report, [0], "(?i)nccl", marked(program, "queued"), stream=r"^stream \d")
    expect_mentions(report, "all-reduce 2")
