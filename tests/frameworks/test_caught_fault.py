"""PyTorch's watchdog does not kill a program that caught the error, and its clean-up returns."""

import re
import signal
import time

import pytest

from harness.caught_fault import RESCUE, SHORT_DUMP_WAIT, expect_index_fault, expect_printing_after, printed_for, times

DEFAULT_GRACE = 30
CLEAN_UP_SECONDS = 10


def test_ranks_print_for_the_grace_period_and_without_end_where_the_user_asked(launch_caught_fault, backend):
    """With PyTorch's defaults, under torchrun. The jobs run side by side, since each takes long to watch."""
    default, held = (launch_caught_fault(torchrun=True, env=env) for env in [{}, {"NCCLGUARD_GRACE": "forever"}])
    held.wait_for(RESCUE)
    expect_printing_after(held, DEFAULT_GRACE + 2)
    report = held.report()
    expect_index_fault(report)
    assert report.verdict["action"] == "fix_code"
    assert backend.simulated or report.verdict["confidence"] == "proved"  # by the assert's text

    assert default.wait().statuses != [0]
    assert re.search(r"SIGABRT|exitcode\W+6", default.launcher.stderr)
    # torchrun ends the second rank as soon as the first has died, so only the longer life is the whole period.
    lives = sorted(printed_for(rank) for rank in default.ranks)
    assert lives[0] > DEFAULT_GRACE / 2
    assert lives[1] > DEFAULT_GRACE - 3
    expect_index_fault(default.report())


def test_without_the_shim_the_watchdog_kills_both_ranks(launch_caught_fault):
    job = launch_caught_fault(shim=False, env=SHORT_DUMP_WAIT).wait()
    assert job.statuses == [-signal.SIGABRT] * 2


def test_a_rank_that_faults_alone_is_not_ended_through_its_peer(launch_caught_fault, each_backend):
    """A peer that lost its connection would abort, and torchrun would then end the rank that is saving."""
    job = launch_caught_fault(only_rank=1, torchrun=True, env={**each_backend, **SHORT_DUMP_WAIT, "NCCLGUARD_GRACE": 8})
    job.wait()
    assert "the grace period is over" in job.ranks[1].stderr
    expect_index_fault(job.report(), [1])


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        pytest.param(["--exit-after=0"], {}, id="at_once"),
        pytest.param(["--exit-after=3"], SHORT_DUMP_WAIT, id="after_the_watchdog"),
        pytest.param(["--exit-after=0", "--captured"], SHORT_DUMP_WAIT, id="captured_collective"),
        pytest.param(["--exit-after=3"], {**SHORT_DUMP_WAIT, "TORCH_NCCL_RETHROW_CUDA_ERRORS": 0}, id="no_rethrow"),
    ],
)
def test_clean_up_returns_and_each_rank_keeps_its_status(launch_caught_fault, backend, flags, env):
    job = launch_caught_fault(*flags, env=env).wait()
    ended = time.monotonic()
    assert job.statuses == [42, 42]
    assert all("destroyed" in rank.stdout for rank in job.ranks)
    if not backend.simulated:  # a loaded CPU stretches the simulator at will
        assert ended - max(times(rank, "leaving")[0] for rank in job.ranks) < CLEAN_UP_SECONDS
    expect_index_fault(job.report())


@pytest.mark.parametrize("seconds", [0, 0.3, 1, 2])
def test_a_rank_that_exits_without_cleaning_up_keeps_its_status(launch_caught_fault, seconds):
    """nccl2 then meets the error among static destructors, or is writing a dump on a thread that calls Python."""
    job = launch_caught_fault(f"--exit-after={seconds}", "--no-destroy").wait()
    assert job.statuses == [42, 42]
    expect_index_fault(job.report())


def test_torchrun_sees_the_status_of_a_rank_that_cleaned_up(launch_caught_fault):
    """With PyTorch's defaults, the clean-up begins while nccl2's watchdog waits for dumps."""
    job = launch_caught_fault("--exit-after=3", torchrun=True).wait()
    assert re.search(r"exitcode\W+42", job.launcher.stderr)
    expect_index_fault(job.report())


def test_a_rescued_rank_that_exits_with_0_still_fails(launch_caught_fault, each_backend):
    job = launch_caught_fault("--exit-after=3", "--status=0", env={**each_backend, **SHORT_DUMP_WAIT}).wait()
    assert job.statuses == [128 + signal.SIGABRT] * 2
    assert all("destroyed" in rank.stdout for rank in job.ranks)


@pytest.mark.sim
@pytest.mark.parametrize(("policy", "status"), [("grace", 42), ("abort", -signal.SIGABRT)])
def test_a_collective_that_meets_the_error_raises_it(run, selecting, policy, status):
    """nccl2 looks at earlier work inside each collective, and would abort there, on the program's own thread."""
    env = {**selecting("nccl2"), **SHORT_DUMP_WAIT, "NCCLGUARD_ON_ABORT": policy}
    job = run(
        "tests/frameworks/jobs/unchecked_loop.py", ranks=1, env={**env, "CUDASIM_INJECT": "call=cuEventQuery,code=700"}
    )
    assert job.statuses == [status]
    assert ("caught" in job.stdout) == (policy == "grace")
    assert job.report().kind == "device_fault"
