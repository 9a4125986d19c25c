"""Red zones catch a write past the end of an allocation that faults nowhere."""

import pytest

from harness import marked
from harness.expect import expect_finding, expect_mentions


@pytest.mark.parametrize("ranks", [1, 2])
def test_four_bytes_past_a_buffer_are_found_at_its_all_reduce(run, ranks):
    program = "examples/buffer_corruption.cu"
    job = run(program, ranks=ranks)
    assert job.statuses == [0] * ranks
    assert "ncclguard" in job.ranks[-1].stderr
    report = job.report()
    expect_finding(report, "buffer_corruption", [ranks - 1], marked(program, "reduce"))
    expect_mentions(report, r"\b4 bytes", "all-reduce")
