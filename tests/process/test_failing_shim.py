"""Whatever fails inside the shim, the job's call arrives once as it was made, and keeps its result and errno."""

import random
import re
import shutil

import pytest

from harness import ROOT, failing
from harness.expect import expect_nothing_found
from harness.failing import PROGRAM, behind_shim, count_of, expect_still_watched, expect_unharmed

pytestmark = failing.NEEDS_PLAIN_HEAP

KINDS = ["heap", "other_threads", "system", "driver"]
FOR_GOOD = 1 << 40
QUICK_FAULT = {"CUDASIM_WINDOW_MS": 30, "CUDASIM_BLOCK_MS": 1}
SAMPLED = 3


@pytest.fixture(scope="module")
def preload(backend, tmp_path_factory):
    return failing.build_preload(backend, tmp_path_factory.mktemp("failing"))


@pytest.fixture
def without_shim(run, preload):
    def outputs(*arguments, **options):
        job = run(PROGRAM, *arguments, env={"LD_PRELOAD": preload, **QUICK_FAULT}, **options)
        assert set(job.statuses) == {0}
        return [rank.stdout for rank in job.ranks]

    return outputs


@pytest.fixture
def with_shim(run, preload):
    def job(mode, *arguments, env=None, **options):
        return run(PROGRAM, *arguments, env=behind_shim(preload, mode) | QUICK_FAULT | (env or {}), **options)

    return job


def handlers():
    """By exported symbol."""
    cuda, nccl = ((ROOT / f"shim/hooks/{name}.def").read_text() for name in ("cuda", "nccl"))
    rows = re.findall(r"^\w*HOOK\((\w+), .*, (\w+)\)$", cuda, re.MULTILINE)
    rows += re.findall(r"^\w*HOOK\((\w+), ([^,)]+)", nccl, re.MULTILINE)
    assert len(rows) == len(re.findall(r"^\w*HOOK\(", cuda + nccl, re.MULTILINE))
    return dict(rows)


def test_the_program_goes_through_every_handler(without_shim):
    called = set(re.findall(r"^(\w+) = ", without_shim("life", "heap", 0, 0)[0], re.MULTILINE))
    by_symbol = handlers()
    assert set(by_symbol.values()) - {by_symbol[symbol] for symbol in called} == set()


def sweep(without_shim, with_shim, kind, mode, choose, env=None):
    plain = without_shim("life", kind, 0, 0)
    requests = count_of("requests", with_shim(mode, "life", kind, 0, 0))
    assert requests > 0
    print(f"{requests} requests")
    for first, last in choose([(n, last) for n in range(1, requests + 1) for last in (n, FOR_GOOD)]):
        job = with_shim(mode, "life", kind, first, last, env=env)
        print(f"failing {first} to {last}")
        expect_unharmed(job, plain)
        if kind != "system":  # there may be no journal
            expect_still_watched(job)
        job.kill()
        shutil.rmtree(job.folder)


@pytest.mark.parametrize("kind", KINDS)
def test_failures_from_the_first_call_to_the_last(without_shim, with_shim, kind):
    """The first two plans fail the very first request, and then all of them."""
    sweep(without_shim, with_shim, kind, "strict", lambda plans: plans[:2] + random.Random(1).sample(plans, SAMPLED))


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mode", failing.MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_failure_from_the_first_call_to_the_last(without_shim, with_shim, kind, mode):
    sweep(without_shim, with_shim, kind, mode, list, {"SKIP_SWEEPS": None} if kind == "driver" else None)


@pytest.mark.parametrize("mode", ["strict", "exact"])
def test_each_driver_call_for_everyday_work_fails_in_turn(without_shim, with_shim, mode):
    job = with_shim(mode, "rounds", "driver")
    expect_unharmed(job, without_shim("rounds", "driver"))
    assert count_of("requests", job) > 20
    expect_still_watched(job)


def test_a_rank_that_loses_count_is_not_taken_for_a_mismatch(without_shim, with_shim):
    job = with_shim("strict", "rounds", "heap", ranks=2)
    expect_unharmed(job, without_shim("rounds", "heap", ranks=2))
    expect_nothing_found(job)


@pytest.mark.parametrize("mode", failing.MODES)
def test_each_real_function_throws_and_is_cancelled(without_shim, with_shim, mode):
    job = with_shim(mode, "unwind")
    expect_unharmed(job, without_shim("unwind"))
    expect_still_watched(job)


def test_the_shims_start_is_no_cancellation_point(without_shim, with_shim):
    assert without_shim("pending") == ["returned\n"]
    expect_unharmed(with_shim("default", "pending"), ["returned\n"])


def test_a_staged_collective_never_succeeds_without_its_output(with_shim):
    """The program's first one is not in a group, and goes without staging. NCCL already has the buffers of the next."""
    job = with_shim("strict", "life", "heap", 0, 0, env={"CUDASIM_INJECT": "call=cuMemcpyDtoDAsync,code=1"})
    assert "ncclAllReduce = 0\n" in job.stdout
    assert "ncclGroupEnd = 1\n" in job.stdout
    assert job.stderr.count("the driver refused a copy") == 1
