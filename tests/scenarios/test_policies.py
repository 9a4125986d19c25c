"""Every policy of the last chance, and PyTorch's own settings, on a job that catches a device fault and prints on."""

import contextlib
import signal
from pathlib import Path

import pytest

from harness.caught_fault import SHORT_DUMP_WAIT, WATCHDOG_ABORT, expect_index_fault, expect_printing_after, printed_for

GRACE = 3
MONITOR = "pt_nccl_heartbt"


def thread_names(rank):
    names = []
    for path in Path(f"/proc/{rank.pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(path.read_text().strip())
    return names


def test_the_exit_policy_gives_its_status(launch_caught_fault):
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, "NCCLGUARD_ON_ABORT": "exit:7"}).wait()
    assert job.statuses == [7, 7]
    expect_index_fault(job.report())


def test_the_handler_and_the_notify_signal(launch_caught_fault, tmp_path):
    handler = tmp_path / "handler"
    handler.write_text(f'#!/bin/sh\ntest -s "$1/journal" && echo "$NCCLGUARD_EVENT $1" >>{tmp_path}/events.txt\n')
    handler.chmod(0o755)
    job = launch_caught_fault(env={"NCCLGUARD_HANDLER": handler, "NCCLGUARD_NOTIFY": "USR1", "NCCLGUARD_GRACE": GRACE})
    assert job.wait().statuses == [-signal.SIGABRT] * 2
    assert all("notified" in rank.stdout for rank in job.ranks)
    events = (tmp_path / "events.txt").read_text().splitlines()
    expected = [f"fault {journal.parent}" for journal in job.dossiers.rglob("journal")]
    assert sorted(event for event in events if event.startswith("fault")) == sorted(expected)
    expect_index_fault(job.report())


@pytest.mark.parametrize("monitoring", [0, 1])
@pytest.mark.parametrize("handling", [0, 1, 2, 3])
def test_the_grace_period_under_each_of_pytorchs_settings(launch_caught_fault, handling, monitoring):
    """A grace that the user sets holds under all of them."""
    env = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": handling, "TORCH_NCCL_ENABLE_MONITORING": monitoring}
    job = launch_caught_fault(env={**env, "NCCLGUARD_GRACE": GRACE}).wait()
    assert job.statuses == [-signal.SIGABRT] * 2
    assert min(printed_for(rank) for rank in job.ranks) > GRACE / 2
    expect_index_fault(job.report())


@pytest.mark.sim
def test_the_unnamed_watchdog_of_pytorch_2_3_is_rescued_too(launch_caught_fault):
    job = launch_caught_fault(env={"CUDASIM_TORCH_UNNAMED_THREADS": 1})
    job.wait_for("joined")
    assert not [name for name in thread_names(job.ranks[0]) if name.startswith("pt_nccl")]
    job.wait_for(WATCHDOG_ABORT)
    expect_printing_after(job, 1)
    expect_index_fault(job.report())


def test_three_process_groups_fail_together(launch_caught_fault):
    job = launch_caught_fault("--groups=3")
    job.wait_until(lambda: all(rank.stderr.count(WATCHDOG_ABORT) == 3 for rank in job.ranks), "three aborts a rank")
    expect_printing_after(job, 1)
    assert len(list(job.dossiers.rglob("journal"))) == 2
    expect_index_fault(job.report())


def test_a_rescued_rank_outlives_the_heartbeat_monitor(launch_caught_fault):
    heartbeat = 2
    job = launch_caught_fault(env={"TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": heartbeat, "NCCLGUARD_GRACE": "forever"})
    job.wait_until(lambda: all(MONITOR in thread_names(rank) for rank in job.ranks), "the monitor's start")
    job.wait_for(WATCHDOG_ABORT)
    job.wait_until(lambda: all(MONITOR not in thread_names(rank) for rank in job.ranks), "the monitor's abort")
    expect_printing_after(job, heartbeat)
    expect_index_fault(job.report())
