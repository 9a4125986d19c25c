"""When every rank hangs or dies alike, the report names the one cause."""

import signal
import time

import pytest

from harness import marked
from harness.expect import await_finding, await_report, expect_finding, expect_mentions, expect_nothing_found

JOB = "tests/scenarios/jobs/disagreements.py"
HEALTHY = "tests/programs/collectives_healthy.cu"
STALL_SECONDS = 2
QUICK_STALL = {"NCCLGUARD_STALL": STALL_SECONDS}


@pytest.fixture
def joined(launch):
    """Starts a job and lets its start-up pass, in which a slow rank is rightly seen as stalled."""

    def start(*command, ranks):
        job = launch(*command, ranks=ranks, env=QUICK_STALL)
        job.wait_for("joined")
        return job

    return start


def expect_live_and_killed(job, kind, ranks, line=None, mentions=()):
    """The hung job and its remains get the same verdict."""
    await_finding(job, kind, ranks, line, mentions)
    job.kill()
    remains = job.report()
    expect_finding(remains, kind, ranks, line)
    expect_mentions(remains, *mentions)


def test_a_rank_that_reduces_once_less(joined):
    script = "examples/collective_mismatch.py"
    mentions = marked(script, "loss"), r"\b4\b"  # after the one in join() and two losses
    expect_live_and_killed(joined(script, ranks=3), "collective_mismatch", [2], marked(script, "gradients"), mentions)


def test_a_barrier_that_paired_with_the_wrong_one_is_named_as_the_start(joined):
    lines = marked(JOB, "checkpoint barrier"), marked(JOB, "epoch barrier")
    job = joined(JOB, "lone_checkpoint", ranks=3)
    report = await_report(job, lambda report: report.exit_code and all(str(line) in report.text for line in lines))
    assert (report.exit_code, report.verdict["confidence"]) == (1, "likely")
    assert report.ranks == [0]


def test_a_rank_that_skips_a_call_on_another_communicator_is_named_with_that_call(joined):
    expect_live_and_killed(joined(JOB, "idle_expert", ranks=2), "collective_mismatch", [1], marked(JOB, "exchange"))


def test_two_ranks_with_different_counts_are_both_shown_and_neither_blamed(joined):
    calls = "all-gather", r"\b41 float32", r"\b40 float32"
    expect_live_and_killed(joined(JOB, "uneven_gather", ranks=2), "collective_mismatch", [], mentions=calls)


def test_different_types_are_found_though_the_job_succeeded(run):
    job = run(JOB, "mixed_types", ranks=3)
    assert job.statuses == [0, 0, 0]
    report = job.report()
    expect_finding(report, "collective_mismatch", [2], marked(JOB, "mixed types"))
    expect_mentions(report, r"\bfloat16", "bfloat16")


def test_two_groups_in_opposite_order(joined):
    script = "examples/deadlock.py"
    lines = marked(script, "dense first"), marked(script, "sparse first")
    expect_live_and_killed(joined(script, ranks=2), "deadlock", [0, 1], mentions=lines)


def test_a_batch_skipped_after_running_out_of_memory(joined):
    job = joined(JOB, "skipped_batch", ranks=3)
    expect_live_and_killed(job, "collective_mismatch", [2], mentions=["alloc", marked(JOB, "allocation")])


def test_a_killed_rank_among_peers_that_torchrun_ends(run):
    report = run("examples/rank_died.py", ranks=3, torchrun=True).report()
    expect_finding(report, "rank_died", [1])
    expect_mentions(report, "resident", "limit")
    assert "OOM-killed" not in report.text


def test_a_killed_rank_among_peers_that_wait_or_fail(joined):
    job = joined("examples/rank_died.py", ranks=3)
    job.wait_until(lambda: job.ranks[1].status == -signal.SIGKILL, "the death of rank 1")
    job.wait_for("ncclguard: ", rank=0)
    await_finding(job, "rank_died", [1])


def test_a_rank_blocked_on_its_data(joined):
    script = "examples/rank_stalled.py"
    expect_live_and_killed(joined(script, ranks=3), "rank_stalled", [1], marked(script, "wait"))


@pytest.mark.sim
def test_a_rank_that_never_returns_from_nccl(launch):
    hang = {1: {"CUDASIM_INJECT": "call=ncclAllReduce,nth=3,code=hang"}}
    job = launch("examples/healthy.cu", ranks=3, env=QUICK_STALL, rank_env=hang)
    expect_live_and_killed(job, "rank_stalled", [1], mentions=["ncclAllReduce", r"NCCL 2\.\d+\.\d+"])


def test_an_exception_and_then_a_teardown_that_blocks(joined):
    expect_live_and_killed(joined(JOB, "exception_then_join", ranks=3), "exception", [2], marked(JOB, "raise"))


def test_an_exception_and_then_destroy_process_group(joined):
    """Whether that call blocks depends on NCCL's version and transport. The exception is the cause either way."""
    report = await_report(joined(JOB, "exception_then_destroy", ranks=3), lambda report: report.kind == "exception")
    expect_finding(report, "exception", [2], marked(JOB, "raise"))


def test_sigterm_to_all_ranks_blames_nobody(launch):
    job = launch("examples/healthy.py", 10**9, ranks=3)
    job.wait_for("step 5:")
    for rank in job.ranks:
        rank.signal(signal.SIGTERM)
    assert job.wait().statuses == [-signal.SIGTERM] * 3
    report = job.report()
    assert (report.kind, report.ranks, report.verdict["action"]) == ("terminated", [], "retry")


@pytest.mark.parametrize(("signalled", "verdict"), [([0, 1, 2], ("terminated", [])), ([2], ("rank_died", [2]))])
def test_a_handler_that_exits_with_0_on_sigterm_did_not_leave_early(launch, signalled, verdict):
    job = launch(JOB, "preempted", ranks=3)
    job.wait_for("at gate batch.", rank=2)
    for rank in (0, 1):
        job.wait_for("waiting.", rank=rank)
    for rank in signalled:
        job.ranks[rank].signal(signal.SIGTERM)
    job.wait_until(lambda: job.statuses[2] == 0, "the last rank's exit")
    report = job.report()
    assert (report.kind, report.ranks, report.verdict["action"]) == (*verdict, "retry")


@pytest.mark.parametrize("kernel", ["known", "unknown"])
def test_victims_whose_kernels_time_out_on_a_late_peer_are_not_blamed(launch, kernel):
    job = launch("tests/programs/collectives_errors.cu", f"late_peer_{kernel}_kernel", ranks=3)
    job.wait_until(lambda: job.statuses[:2] == [1, 1], "the victims' exit")
    report = job.report()
    assert report.ranks == [2] or (report.kind, report.ranks) == ("unknown", [])


def test_a_long_compile_on_one_rank_is_no_finding_once_it_has_ended(launch):
    job = launch(HEALTHY, "long_compile", ranks=2, env=QUICK_STALL)
    job.reach_gate("pause", rank=1)
    job.wait_for("ncclguard: ", rank=0)
    await_finding(job, "rank_stalled", [1])
    job.open_gate("pause")
    assert job.wait().statuses == [0, 0]
    expect_nothing_found(job)


def test_an_idle_server_is_no_finding(launch):
    job = launch(HEALTHY, "idle", ranks=2, env=QUICK_STALL)
    job.reach_gate("pause")
    stalls = job.stderr.count("stalled")  # on a loaded machine, joining can take longer than the stall time
    time.sleep(2.5 * STALL_SECONDS)
    assert job.stderr.count("stalled") == stalls
    expect_nothing_found(job)
    job.open_gate("pause")
    assert job.wait().statuses == [0, 0]
    expect_nothing_found(job)
