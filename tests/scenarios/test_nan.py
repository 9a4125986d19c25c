"""The guard kernels' samples show NaN with the default settings."""

import pytest

from harness import marked
from harness.expect import expect_finding, expect_healthy

JOB = "tests/scenarios/jobs/on_the_host.py"


@pytest.mark.parametrize(
    "steps", [40, pytest.param(2200, marks=pytest.mark.sim)]
)  # a clean exit keeps 2,048 collectives
def test_the_first_rank_and_collective_are_named(run, steps):
    report = run(JOB, "nan_stays", steps, ranks=2).report()
    expect_finding(report, "nonfinite_input", [1], marked(JOB, "reduce"))
    assert report.verdict["collective"]["number"] == 32


def test_overflows_raise_no_alarm(run):
    report = expect_healthy(run(JOB, "overflows", ranks=2))
    assert (report.json["findings"], report.json["coverage"]["checks"]["nan_sample"]) == ([], 62)
