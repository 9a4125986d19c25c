"""The guards follow adjacent mappings, and never read beyond them."""

import pytest

from harness import marked
from harness.compare import run_beside_plain
from harness.expect import expect_finding, expect_healthy, expect_mentions

PROGRAM = "tests/programs/mapped_buffers.cpp"
MODES = pytest.mark.parametrize("mode", ["watch", "strict"])


@MODES
@pytest.mark.parametrize("place", ["start", "across", "end"])
def test_a_buffer_at_the_edge_of_a_mapping_is_checked_without_a_fault(launch, place, mode):
    job = run_beside_plain(launch, PROGRAM, place, ranks=2, env={"NCCLGUARD_CANARY": mode})
    assert job.stdout == "6 6\n" * 2
    checks = expect_healthy(job).json["coverage"]["checks"]
    assert (checks["extent"], checks["output_canary"]) == (4, 4)


@MODES
@pytest.mark.parametrize(("place", "words"), [("beyond", r"2,?048\b"), ("freed", "freed")])
def test_a_buffer_that_is_not_all_there_is_the_cause_and_not_the_fault_that_follows(run, place, words, mode):
    job = run(PROGRAM, place, ranks=2, env={"NCCLGUARD_CANARY": mode})
    assert job.statuses == [1, 1]
    report = job.report()
    assert report.ranks
    expect_finding(report, "buffer_corruption", report.ranks, marked(PROGRAM, "reduce"))
    expect_mentions(report, words)
