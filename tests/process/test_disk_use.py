"""An ended run keeps what it recorded and no more, and the shim leaves a small disk to the job."""

import os
import shutil
import signal

import pytest

from harness import READER, reader
from harness.dossier import (
    ABORTED,
    LAUNCHES,
    SIGNALED,
    STEPS,
    Journal,
    disk_use,
    file_sizes,
    fill,
    only_folder,
    summary,
)

MEGABYTE = 10**6
FAULT = "examples/device_fault.cu"
LAUNCHER = "tests/programs/numbered_launches.cu"


def is_small(root):
    return max(disk_use(root), file_sizes(root)) < MEGABYTE


@pytest.mark.parametrize(
    "steps", ["exit=1", "_exit=1", "abort", "segv", "handler_returns abort", f"raise={signal.SIGTERM.value}"]
)
def test_a_failed_process_leaves_little(run, steps):
    job = run(STEPS, "arm", *steps.split())
    assert job.statuses != [0]
    assert is_small(job.dossiers)


def test_a_device_fault_leaves_little_and_keeps_its_verdict(run):
    job = run(FAULT)
    assert is_small(job.dossiers)
    assert job.report().kind == "device_fault"


@pytest.mark.unsanitized("address", "thread", reason="the program is built without the sanitizer's runtime")
def test_a_process_that_outlives_its_abort_goes_on_recording(launch, build):
    job = launch(build("outlives_abort.c", "outlives", "-ldl"))
    job.wait_for("called abort()")
    job.wait_until(lambda: b"the-jump" in Journal(only_folder(job.dossiers)).bytes, "a new copy")


@pytest.mark.parametrize("launches", [5, pytest.param(33_000, marks=pytest.mark.slow)])
def test_the_next_process_trims_a_killed_ones_journal_and_loses_nothing(launch, run, tmp_path, launches):
    counter, root = tmp_path / "launched", tmp_path / "dossiers"
    counter.write_bytes(bytes(8))
    killed = launch(LAUNCHER, counter, env={"NCCLGUARD_DIR": root, "NCCLGUARD_MODE": "0640"})
    killed.wait_until(lambda: int.from_bytes(counter.read_bytes(), "little") >= launches, "launches", interval=0.001)
    killed.kill()
    folder = only_folder(root)
    before = reader("dump", "--all", folder).stdout
    run(STEPS, "arm", env={"NCCLGUARD_DIR": root})
    assert reader("dump", "--all", folder).stdout == before != ""
    size, _, capacity, _ = Journal(folder).section(LAUNCHES)
    assert max(disk_use(folder), file_sizes(folder)) < size * capacity + MEGABYTE
    assert (folder / "journal").stat().st_mode & 0o777 == 0o640


def test_a_live_journal_keeps_its_room(launch, run):
    live = launch(STEPS, "arm", "gate=end")
    live.reach_gate("end")
    folder = only_folder(live.dossiers)
    before = disk_use(folder)
    run(STEPS, "arm", env={"NCCLGUARD_DIR": live.dossiers})
    assert disk_use(folder) == before > 10 * MEGABYTE


@pytest.mark.parametrize("ending", [f"raise={signal.SIGKILL.value}", "exec=true"])
def test_run_with_report_trims_what_its_command_could_not(run, backend, ending):
    job = run(READER, "run", "--report", "--", *backend.command(STEPS), "arm", ending, shim=False)
    assert is_small(job.dossiers)
    assert Journal(only_folder(job.dossiers))


@pytest.mark.parametrize("ending", ["abort", f"raise={signal.SIGKILL.value}"])
def test_a_disk_that_fills_in_mid_run_costs_no_evidence_and_gets_its_room_back(
    launch, run, small_disk, tmp_path, ending
):
    disk = small_disk("size=80m")
    env = {"NCCLGUARD_DIR": disk / "dossiers", "TMPDIR": tmp_path}
    job = launch(STEPS, "arm", "gate=full", "annotate=written:when-full", ending, env=env)
    job.reach_gate("full")
    folder = only_folder(job.dossiers)
    fill(disk)
    job.open_gate("full")
    if job.wait().statuses == ABORTED:
        assert "called abort()" in summary(job.dossiers)
    else:
        assert job.statuses == [-signal.SIGKILL]
        run(STEPS, "arm", env=env)
    assert b"when-full" in Journal(folder).bytes
    assert is_small(folder)


@pytest.mark.parametrize("ranks", [None, 8])
@pytest.mark.parametrize("ending", ["abort", f"raise={signal.SIGKILL.value}"])
def test_a_checkpoint_fits_on_a_small_disk_after_failed_runs(launch, run, small_disk, tmp_path, ranks, ending):
    disk = small_disk(f"size={100 * MEGABYTE}")
    env = {"NCCLGUARD_DIR": disk / "dossiers", "TMPDIR": tmp_path}
    for number in range(10 if ranks is None else 3):
        run(STEPS, "arm", ending, ranks=ranks, env={**env, "SLURM_JOB_ID": number})
        assert shutil.disk_usage(disk).free > 50 * MEGABYTE
    live = launch(STEPS, "arm", "gate=end", ranks=ranks, env={**env, "SLURM_JOB_ID": "live"})
    live.reach_gate("end")
    (disk / "checkpoint").write_bytes(bytes(20 * MEGABYTE))
    found = reader("dump", "--format", "json", disk / "dossiers", env={**os.environ, "TMPDIR": str(tmp_path)})
    assert found.stdout.count("is running") == (ranks or 1)


@pytest.mark.parametrize(("keep", "left"), [(None, 2), ("2G", 6)])
def test_only_the_default_limit_yields_to_the_disk(run, small_disk, keep, left):
    root = small_disk(f"size={200 * MEGABYTE}") / "dossiers"
    for number in range(6):
        run(STEPS, "arm", "abort", env={"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": number, "NCCLGUARD_KEEP": "1T"})
        [folder] = (root / str(number)).iterdir()
        (folder / "gpu.core").write_bytes(bytes(8 * MEGABYTE))
    run(STEPS, "arm", env={"NCCLGUARD_DIR": root, "NCCLGUARD_KEEP": keep})
    assert sorted(int(core.parents[1].name) for core in root.glob("*/*/gpu.core")) == list(range(6 - left, 6))


def test_where_no_disk_can_spare_a_journal_it_is_copied(run, backend, tmp_path):
    limited = ["sh", "-c", 'ulimit -f 4096; exec "$@"', "sh", *backend.command(STEPS)]
    job = run(*limited, "arm", f"raise={signal.SIGTERM.value}", env={"TMPDIR": tmp_path})
    assert "the journal stays in memory" in job.stderr
    assert Journal(only_folder(job.dossiers)).ending == (SIGNALED, signal.SIGTERM)
