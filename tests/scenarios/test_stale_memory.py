"""Faults from memory that was freed while a graph or a queued collective still needed it."""

import pytest

from harness import marked
from harness.expect import await_verdict, expect_fault, expect_finding, expect_mentions

SCRIPT = "tests/scenarios/jobs/stale_graph.py"
REMAPPED = "tests/programs/remapped_memory.cu"


def test_a_graph_that_writes_to_a_freed_workspace(run):
    report = run(SCRIPT, ranks=1).report()
    expect_fault(report, [0], "(?i)fill", marked(SCRIPT, "write"), stream=".")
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


@pytest.mark.parametrize("case", ["whole", "in_pieces", "allocated_again"])
def test_memory_that_came_back_under_a_graph_is_not_freed(run, case):
    job = run(REMAPPED, case)
    if "another address" in job.stdout:
        pytest.skip("the driver gave the new allocation another address")
    report = job.report()
    expect_finding(report, "device_fault", [0])
    assert (report.verdict["kernel"], report.verdict["action"]) == ("store_at(int*, unsigned long)", "investigate")
    assert "points into" not in report.text


@pytest.mark.parametrize("case", ["in_part", "piece_unmapped_again"])
def test_memory_that_came_back_only_in_part_is_freed(run, case):
    report = run(REMAPPED, case).report()
    expect_fault(report, [0], "write_both", marked(REMAPPED, "user"), stream=".")
    assert report.verdict["action"] == "fix_code"
    expect_mentions(report, "points into memory that was freed", "unmapped")
