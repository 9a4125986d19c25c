"""The C calls return the GPU's bytes after a sticky error, or say why they cannot."""

import os
import re
import signal

import pytest

from harness import wait_until
from harness.expect import expect_healthy
from harness.salvage import ENABLED, PLAIN, PROGRAM, free_mebibytes, helpers_of, outcomes, state_of

SPANNING = {"spanning": "same"}


@pytest.mark.parametrize(
    ("fault", "error", "wild_write", "kernel"),
    [
        ("assert", 710, "no", "check_token"),
        ("wild_read", 700, "no", "load_from"),
        ("wild_write", 700, "yes", "store_at"),
    ],
)
def test_present_and_future_memory_outlives_a_fault(run, fault, error, wild_write, kernel):
    job = run(PROGRAM, "plain", "shareable", "enable", "plain", "mapped", fault, "save", "state")
    assert job.stdout.count(": same\n") == 8
    state = state_of(job)
    assert (state["error"], state["wild_write"], state["hardware"], state["stuck"]) == (error, wild_write, None, False)
    (stream,) = state["unfinished"]
    assert stream["last_finished"].startswith("increment")
    assert stream["first_unfinished"].startswith(kernel)
    assert stream["finished"] < stream["submitted"]
    (line,) = re.findall(r"salvaging GPU memory after CUDA error .*", job.stderr)
    assert ("no wild write was seen" in line) == (wild_write == "no")
    assert f"had finished {stream['finished']} of {stream['submitted']} launches" in line
    report = job.report()
    assert (report.kind, report.verdict["kernel"].partition("(")[0]) == ("device_fault", kernel)


def test_a_healthy_job_gets_its_newest_bytes_and_stays_healthy(run):
    job = run(PROGRAM, "enable", "plain", "mapped", "hide_gpus", "reused", "written_late", "save", "state")
    fresh = dict.fromkeys(["reallocated", "remapped", "written_late"], "same")
    assert outcomes(job) == {**ENABLED, **PLAIN, **SPANNING, **fresh}
    assert (state_of(job)["error"], state_of(job)["unfinished"]) == (None, [])
    expect_healthy(job)


@pytest.mark.parametrize(
    ("steps", "tags", "ranks"),
    [
        ("written_late save", "collective", 1),
        ("written_after_many_waits save", "launch", 1),
        ("written_behind_late_peer", "launch", 2),
        ("written_before_collective", "collective", 2),
        ("written_in_graph", "launch", 2),
    ],
)
def test_slow_work_is_awaited(run, steps, tags, ranks):
    env = {"NCCLGUARD_TAGS": tags, "NCCLGUARD_SALVAGE_TIMEOUT": 80}
    job = run(PROGRAM, "enable", *steps.split(), ranks=ranks, env=env)
    assert outcomes(job)["written_late"] == "same"


def test_a_pool_is_named_when_the_job_first_uses_it(run):
    job = run(PROGRAM, "enable", "pooled", "pooled")
    assert len(re.findall("salvage is enabled, but .* stream-ordered pool", job.stderr)) == 1


def test_each_kind_of_memory_that_cannot_be_read_is_named(run):
    job = run(PROGRAM, "mapped", "enable", "pooled", "managed", "too_long", "plain", "freed", "wild_read", "save")
    causes = {
        "enable": "without a shareable handle type; enable salvage before",
        "spanning": "without a shareable handle type",
        "pooled": "stream-ordered pool",
        "managed": "managed memory",
        "too_long": "run past their allocation, which ends after 1001",
        "gap": "run past their allocation",
        "freed": "or freed",
    }
    found = outcomes(job)
    for name, cause in causes.items():
        assert re.fullmatch(f"-1 EINVAL .*{cause}.*", found.pop(name))
    assert found == PLAIN


def test_enabling_after_the_fault_is_too_late(run):
    found = outcomes(run(PROGRAM, "plain", "assert", "enable", "save"))
    assert re.match(r"-1 .*CUDA error 710", found["enable"])
    assert re.match(r"-1 .*no handle was taken", found["small"])


@pytest.mark.parametrize("main_thread", ["synchronizing", "freeing", "loading", "copying", "launching"])
def test_a_rank_that_is_stuck_in_a_collective_saves_all_but_its_output(run, main_thread):
    job = run(PROGRAM, "enable", "plain", "mapped", f"stuck_{main_thread}", ranks=2)
    assert job.statuses == [0, 0]
    found = outcomes(job)
    assert re.match(r"-1 EINVAL .*output of an unfinished collective.*all-gather 2", found.pop("gathered"))
    assert found == {**ENABLED, **PLAIN, **SPANNING}
    assert state_of(job)["stuck"]
    assert state_of(job)["unfinished"][0]["first_unfinished"].startswith("all-gather 2")


def test_a_kernel_that_does_not_end_is_overtaken_only_on_request(run):
    steps = ["enable", "plain", "save", "busy", "save", "insist", "release"]
    job = run(PROGRAM, *steps, env={"NCCLGUARD_SALVAGE_TIMEOUT": 4})
    before, refused, insisted = re.findall(r"^small: (.*)", job.stdout, re.MULTILINE)
    assert (before, insisted) == ("same", "same")
    assert re.match(r"-1 EIO queued work did not finish.*hold_stream", refused)


def test_red_zones_still_find_an_overrun(run):
    job = run(PROGRAM, "enable", "plain", "overrun", "state")
    assert outcomes(job) == {**ENABLED, **PLAIN}
    assert job.report().kind == "buffer_corruption"
    assert state_of(job)["wild_write"] == "yes"


@pytest.mark.alone
def test_a_job_that_filled_the_gpu_has_room_for_the_helper(run):
    job = run(PROGRAM, "plain", "free", "enable", "free", "fill_gpu", "assert", "save")
    before, after = free_mebibytes(job)
    assert before - after >= 512
    assert outcomes(job) == {**ENABLED, **PLAIN}


@pytest.mark.alone
def test_a_job_that_needs_the_helpers_room_gets_it_and_is_told(run):
    job = run(PROGRAM, "enable", "plain", "fill_gpu", "ask_for_more")
    assert job.statuses == [0]
    assert len(re.findall(r"salvage is enabled, but GPU 0 has \d+ MiB free", job.stderr)) == 1


def test_the_helper_starts_when_needed_and_dies_with_the_job(launch):
    idle = launch(PROGRAM, "enable", "plain", "assert", "gate")
    job = launch(PROGRAM, "enable", "plain", "assert", "save", "leave_child", "gate")
    job.reach_gate("look")
    (helper,) = helpers_of(job)
    os.kill(helper, signal.SIGSTOP)
    job.ranks[0].signal(signal.SIGKILL)
    wait_until(lambda: not helpers_of(job), "the helper's end")
    idle.reach_gate("look")
    assert helpers_of(idle) == []
