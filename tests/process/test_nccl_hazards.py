"""A collective's return does not mean that it is on a stream, and one call is not one kernel."""

import pytest

from harness.compare import run_beside_plain
from harness.expect import await_finding, expect_finding, expect_healthy, expect_mentions

PROGRAM = "tests/programs/nccl_calls.cu"
MODES = pytest.mark.parametrize("mode", ["watch", "strict"])

# How many collectives each rank launches.
HEALTHY = {
    "bcast": 1,
    "nested_group": 3,
    "write_inside_group": 1,
    "groups_without_work": 1,
    "non_blocking": 2,
    "replay_and_update": 100,
    "registered_buffers": 2,
    "same_bytes": 2,
}


@MODES
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", HEALTHY)
def test_results_are_unchanged_and_each_collective_is_counted_once(launch, case, ranks, mode):
    env = {"NCCLGUARD_CANARY": mode, "CUDASIM_NONBLOCKING_MS": 50}
    coverage = expect_healthy(run_beside_plain(launch, PROGRAM, case, ranks=ranks, env=env)).json["coverage"]
    # One rank's collective is issued at its call, so simulating its group does not stop it.
    simulated = case == "groups_without_work" and ranks == 1
    assert coverage["collectives"] == HEALTHY[case] * ranks + simulated


@MODES
def test_a_failed_group_takes_no_number_and_keeps_nccls_own_warning(launch, mode):
    job = run_beside_plain(launch, PROGRAM, "failed_group", ranks=2, env={"NCCLGUARD_CANARY": mode})
    assert "last error: Broadcast : invalid root 2" in job.ranks[0].stdout
    report = job.report()
    assert (report.kind, report.json["coverage"]["collectives"]) == ("none", 2)
    (incidents,) = (process["incidents"] for process in report.json["processes"] if process["rank"] == 0)
    assert (incidents[0]["call"], "invalid root 2" in incidents[0]["message"]) == ("ncclBcast", True)
    assert all(incident["recovered"] for incident in incidents)


def test_a_collective_that_another_thread_launches_later_is_not_taken_for_finished(launch):
    job = launch(PROGRAM, "non_blocking_late", ranks=2, env={"CUDASIM_NONBLOCKING_MS": 300, "NCCLGUARD_STALL": 2})
    job.reach_gate("late", rank=1)
    job.wait_for("ncclguard: ", rank=0)
    report = await_finding(job, "rank_stalled", [1])
    assert report.json["coverage"]["skipped"]["non_blocking"] > 0
    job.open_gate("late")
    assert (job.wait().statuses, job.report().kind) == ([0, 0], "none")


@pytest.mark.parametrize(("case", "word"), [("other_reduction", "max"), ("other_root", "root")])
def test_a_disagreement_that_completes_silently_is_found(run, case, word):
    job = run(PROGRAM, case, ranks=3)
    assert job.statuses == [0, 0, 0]
    report = job.report()
    expect_finding(report, "collective_mismatch", [1])
    expect_mentions(report, word)


@MODES
def test_the_shim_loads_no_kernel_while_a_collective_waits(launch, mode):
    env = {"NCCLGUARD_CANARY": mode, "CUDASIM_LOADING_WAITS": 1}
    job = run_beside_plain(launch, PROGRAM, "more_work_while_waiting", ranks=2, env=env, timeout=30)
    assert expect_healthy(job).json["coverage"]["checks"]["output_canary"] == 4


@MODES
def test_an_abort_gets_past_a_call_that_is_blocked_in_nccl(launch, mode):
    env = {"NCCLGUARD_CANARY": mode, "NCCLGUARD_STALL": 1, "CUDASIM_INJECT": "call=ncclAllReduce,code=hang"}
    job = launch(PROGRAM, "abort_from_another_thread", ranks=1, env=env)
    job.wait_for("ncclAllReduce")  # in the shim's note of the stall
    job.open_gate("blocked")
    assert job.wait().statuses == [0]
    assert job.stdout.endswith("ncclCommAbort(me.communicator) = 0\n")
