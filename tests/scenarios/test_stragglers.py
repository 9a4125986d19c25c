"""Steps and slow ranks, from the shim's own measurements. Rank 1 loses 60 ms in a step of about 66."""

import pytest

from harness import Line, marked
from harness.expect import expect_healthy, expect_mentions

pytestmark = pytest.mark.alone
PROGRAM = "tests/programs/paced_steps.cu"
STEPS = 36
LATE_SECONDS = 0.06


def stragglers(report):
    return [finding for finding in report.json["findings"] if finding["kind"] == "straggler"]


def expect_straggler(job, on):
    report = expect_healthy(job, even=False)
    (found,) = stragglers(report)
    assert (found["ranks"], found["straggler"]["on"]) == ([1], on)
    assert report.json["run"]["step"] == STEPS
    return report, found


@pytest.mark.parametrize("shape", ["blocking", "overlapped", "graph", "ahead"])
def test_a_slow_host_is_named_with_its_lines(run, shape):
    report, found = expect_straggler(run(PROGRAM, shape, "host", STEPS, ranks=3), "host")
    # Overlapped collectives all wait for it, and must not each be counted. A host that runs ahead hides a part.
    assert found["straggler"]["late_seconds"] == pytest.approx(LATE_SECONDS, rel=0.3) or shape == "ahead"
    assert Line.of(found["straggler"]["after"]) == marked(PROGRAM, "loaded")
    assert Line.of(found["site"]) == marked(PROGRAM, "prepared")
    expect_mentions(report, "rank 1 is .* slower on the host", r"\d+% of the job's time")


@pytest.mark.parametrize("shape", ["blocking", "overlapped", "graph"])
def test_a_slow_gpu_is_named_with_its_clocks(run, shape):
    report, found = expect_straggler(run(PROGRAM, shape, "gpu", STEPS, ranks=3), "gpu")
    assert 0 < found["straggler"]["clock_mhz"] <= found["straggler"]["max_clock_mhz"]
    assert found["action"] == "investigate"
    expect_mentions(report, r"\d+ of \d+ MHz, and its peers")


@pytest.mark.sim
def test_a_slow_gpu_that_is_too_hot_is_to_be_drained(run):
    hot = {1: {"NVMLSIM": "clock=1100,throttling=32,temperature=91"}}
    report, found = expect_straggler(run(PROGRAM, "blocking", "gpu", STEPS, ranks=2, rank_env=hot), "gpu")
    assert (found["action"], report.verdict["action"]) == ("drain", "none")
    expect_mentions(report, "1100 of 1980 MHz, and its peers 1980 MHz; slowed down by heat; 91 C")


def test_without_guard_kernels_the_poller_times_the_waits(run):
    expect_straggler(run(PROGRAM, "blocking", "host", STEPS, ranks=2, env={"NCCLGUARD_CANARY": "off"}), "host")


def test_a_network_folder_alone_names_it(run, tmp_path):
    job = run(PROGRAM, "blocking", "host", STEPS, ranks=2, env={"NCCLGUARD_LOCAL_DIR": tmp_path / "node"})
    report, _ = expect_straggler(job, "host")
    assert report.json["coverage"]["state_records"] == 2
    expect_mentions(report, r"between these lines after \S*paced_steps.cu")


@pytest.mark.parametrize(("shape", "slow"), [("overlapped", "logging"), ("ahead", "none")])
def test_even_ranks_and_a_rank_that_logs_now_and_then_are_none(run, shape, slow):
    report = expect_healthy(run(PROGRAM, shape, slow, STEPS, ranks=3))
    assert (report.json["run"]["step"], report.json["findings"]) == (STEPS, [])
