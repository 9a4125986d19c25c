"""Every policy of the last chance, and PyTorch's own settings, on a job that catches a device fault and prints on."""

import contextlib
import signal
from pathlib import Path

import pytest

from harness.caught_fault import RESCUE, SHORT_DUMP_WAIT, expect_index_fault, expect_printing_after, printed_for

GRACE = 3
MONITOR = "pt_nccl_heartbt"


def thread_names(rank):
    names = []
    for path in Path(f"/proc/{rank.pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(path.read_text().strip())
    return names


def test_the_abort_policy_kills_at_once_and_leaves_a_dossier(launch_caught_fault):
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, "NCCLGUARD_ON_ABORT": "abort", "NCCLGUARD_GRACE": 600}).wait()
    assert job.statuses == [-signal.SIGABRT] * 2
    assert len(list(job.dossiers.rglob("summary.txt"))) == 2
    assert "not rescued" not in job.stderr
    expect_index_fault(job.report())


def test_the_exit_policy_gives_its_status(launch_caught_fault):
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, "NCCLGUARD_ON_ABORT": "exit:7"}).wait()
    assert job.statuses == [7, 7]
    expect_index_fault(job.report())


def test_the_handler_and_the_notify_signal(launch_caught_fault, tmp_path):
    handler = tmp_path / "handler"
    handler.write_text(f'#!/bin/sh\ntest -s "$1/journal" && echo "$NCCLGUARD_EVENT $1" >>{tmp_path}/events.txt\n')
    handler.chmod(0o755)
    env = {"NCCLGUARD_HANDLER": handler, "NCCLGUARD_NOTIFY": "USR1", "NCCLGUARD_GRACE": GRACE}
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, **env})
    assert job.wait().statuses == [-signal.SIGABRT] * 2
    assert all("notified" in rank.stdout for rank in job.ranks)
    events = (tmp_path / "events.txt").read_text().splitlines()
    expected = [f"fault {journal.parent}" for journal in job.dossiers.rglob("journal")]
    assert sorted(event for event in events if event.startswith("fault")) == sorted(expected)
    expect_index_fault(job.report())


@pytest.mark.parametrize(("handling", "monitoring"), [(0, 0), (1, 1), (2, 1), (3, 0)])
def test_the_grace_that_the_user_set_holds_under_pytorchs_settings(
    launch_caught_fault, selecting, handling, monitoring
):
    """Only the legacy backend aborts under 0 and 2."""
    env = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": handling, "TORCH_NCCL_ENABLE_MONITORING": monitoring}
    env.update(selecting("legacy") if handling in (0, 2) else {})
    job = launch_caught_fault(env={**env, **SHORT_DUMP_WAIT, "NCCLGUARD_GRACE": GRACE}).wait()
    assert job.statuses == [-signal.SIGABRT] * 2
    assert min(printed_for(rank) for rank in job.ranks) > GRACE / 2
    expect_index_fault(job.report())


@pytest.mark.parametrize("handling", [0, 2])
def test_a_job_that_asked_pytorch_to_spare_it_has_no_limit(launch_caught_fault, has_nccl2_by_default, handling):
    job = launch_caught_fault(env={**SHORT_DUMP_WAIT, "TORCH_NCCL_ASYNC_ERROR_HANDLING": handling})
    job.wait_for("caught" if has_nccl2_by_default else "may run on without limit")
    expect_printing_after(job, GRACE)
    assert not has_nccl2_by_default or RESCUE not in job.stderr
    expect_index_fault(job.report())


def test_three_process_groups_fail_together(launch_caught_fault, each_backend):
    job = launch_caught_fault("--groups=3", env={**each_backend, **SHORT_DUMP_WAIT})
    job.wait_for(RESCUE)

    def rescues():
        return [sum(each["rescued"] for each in process["incidents"]) for process in job.report().json["processes"]]

    job.wait_until(lambda: rescues() == [3, 3], "three rescues a rank", interval=0.5)
    expect_printing_after(job, 1)
    expect_index_fault(job.report())


def test_a_rescued_rank_outlives_the_heartbeat_monitor(launch_caught_fault, selecting):
    heartbeat = 2
    env = {**SHORT_DUMP_WAIT, "TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": heartbeat, "NCCLGUARD_GRACE": "forever"}
    job = launch_caught_fault(env={**selecting("legacy"), **env})
    job.wait_until(lambda: all(MONITOR in thread_names(rank) for rank in job.ranks), "the monitor's start")
    job.wait_for(RESCUE)
    job.wait_until(lambda: all(MONITOR not in thread_names(rank) for rank in job.ranks), "the monitor's abort")
    expect_printing_after(job, heartbeat)
    expect_index_fault(job.report())
