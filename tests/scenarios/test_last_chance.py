"""PyTorch's watchdog does not kill a program that caught the error, and its clean-up returns."""

import re
import signal
import time

import pytest

from harness.caught_fault import (
    SHORT_DUMP_WAIT,
    WATCHDOG_ABORT,
    expect_index_fault,
    expect_printing_after,
    printed_for,
    times,
)

DEFAULT_GRACE = 30
CLEAN_UP_SECONDS = 10


def test_without_the_shim_the_watchdog_kills_both_ranks(launch_caught_fault):
    job = launch_caught_fault(shim=False, env=SHORT_DUMP_WAIT).wait()
    assert job.statuses == [-signal.SIGABRT] * 2
    assert "watchdog thread terminated with exception" in job.stderr


def test_ranks_print_for_the_grace_period_and_without_end_where_the_user_asked(launch_caught_fault):
    """The four jobs run side by side, since each must be watched for longer than the default grace."""
    settings = [{"NCCLGUARD_GRACE": "forever"}, *({"TORCH_NCCL_ASYNC_ERROR_HANDLING": mode} for mode in (0, 2))]
    default, *held = (launch_caught_fault(torchrun=True, env=env, timeout=150) for env in [{}, *settings])
    for job in held:
        job.wait_for(WATCHDOG_ABORT)
    expect_printing_after(held[0], DEFAULT_GRACE + 2)
    for job in held:
        expect_printing_after(job, 0.3)
        expect_index_fault(job.report())

    assert default.wait().statuses != [0]
    assert re.search(r"SIGABRT|exitcode\W+6", default.launcher.stderr)
    # torchrun ends the second rank as soon as the first has died, so only the longer life is the whole period.
    lives = sorted(printed_for(rank) for rank in default.ranks)
    assert lives[0] > DEFAULT_GRACE / 2
    assert lives[1] > DEFAULT_GRACE - 3
    expect_index_fault(default.report())


def test_the_abort_policy_kills_at_once_and_leaves_a_dossier(launch_caught_fault):
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, "NCCLGUARD_ON_ABORT": "abort", "NCCLGUARD_GRACE": 600}).wait()
    assert job.statuses == [-signal.SIGABRT] * 2
    assert len(list(job.dossiers.rglob("summary.txt"))) == 2
    expect_index_fault(job.report())


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        pytest.param(["--exit-after=0"], {}, id="at_once"),
        pytest.param(["--exit-after=1"], {}, id="after_the_watchdog"),
        pytest.param(["--exit-after=0", "--captured"], {}, id="captured_collective"),
        pytest.param(["--exit-after=1"], {"TORCH_NCCL_RETHROW_CUDA_ERRORS": 0}, id="no_rethrow"),
    ],
)
def test_clean_up_returns_and_each_rank_keeps_its_status(launch_caught_fault, backend, flags, env):
    job = launch_caught_fault(*flags, env=env).wait()
    ended = time.monotonic()
    assert job.statuses == [42, 42]
    if not backend.simulated:  # a loaded CPU stretches the simulator at will
        assert ended - max(times(rank, "leaving")[0] for rank in job.ranks) < CLEAN_UP_SECONDS
    expect_index_fault(job.report())


def test_torchrun_sees_the_status_of_a_rank_that_cleaned_up(launch_caught_fault):
    job = launch_caught_fault("--exit-after=1", torchrun=True).wait()
    assert re.search(r"exitcode\W+42", job.launcher.stderr)
    expect_index_fault(job.report())
