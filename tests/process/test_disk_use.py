"""An ended run keeps what it recorded and no more, and the shim leaves a small disk to the job."""

import os
import shutil
import signal

import pytest

from harness import READER, reader
from harness.dossier import (
    ABORTED,
    COMPACTED,
    LAUNCHES,
    SIGNALED,
    STEPS,
    Journal,
    disk_use,
    file_sizes,
    fill,
    folders,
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


@pytest.mark.parametrize("ending", [f"raise={signal.SIGKILL.value}", "exec=true"])
def test_short_lives_do_not_pile_up(run, tmp_path, ending):
    root = tmp_path / "dossiers"
    for _ in range(6):
        run(STEPS, "arm", ending, env={"NCCLGUARD_DIR": root})
    sizes = sorted(disk_use(folder) for folder in folders(root))
    assert len(sizes) == 6
    assert sizes[-1 if ending == "exec=true" else -2] < MEGABYTE


def test_a_failed_exec_reserves_the_room_again(launch):
    job = launch(STEPS, "arm", "exec=./absent", "annotate=after:the-exec", "gate=end")
    job.reach_gate("end")
    folder = only_folder(job.dossiers)
    assert disk_use(folder) >= file_sizes(folder) > 10 * MEGABYTE
    assert b"the-exec" in Journal(folder).bytes


def test_a_killed_jobs_room_goes_to_the_next_job(run, small_disk, tmp_path):
    env = {"NCCLGUARD_DIR": small_disk("size=83m") / "dossiers", "TMPDIR": tmp_path}
    for _ in range(2):
        assert run(STEPS, "arm", f"raise={signal.SIGKILL.value}", env=env).stderr == ""


def test_a_disk_that_trimming_frees_is_not_pruned_as_full(launch, run, small_disk, tmp_path):
    disk = small_disk("size=83m")
    env = {"NCCLGUARD_DIR": disk / "dossiers", "TMPDIR": tmp_path}
    for status in (1, 2, 3):
        run(STEPS, "arm", f"exit={status}", env=env)
    for folder in folders(disk / "dossiers"):
        (folder / "gpu.core").write_bytes(bytes(MEGABYTE // 2))
    killed = launch(STEPS, "arm", "gate=end", env={**env, "NCCLGUARD_JOB": "killed"})
    killed.reach_gate("end")
    killed.kill()
    fill(disk)
    run(STEPS, "arm", "abort", env={**env, "NCCLGUARD_LOCAL_DIR": tmp_path / "local"})
    assert len(list(disk.glob("dossiers/*/*/gpu.core"))) == 3


@pytest.fixture
def in_memory(backend):
    """Gives the command that runs a program with too low a limit on files for a live journal."""
    return lambda program: ["sh", "-c", 'ulimit -f 16384; exec "$@"', "sh", *backend.command(program)]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGABRT])
def test_a_copy_is_cut_to_what_the_disk_can_spare(launch, in_memory, small_disk, tmp_path, ending):
    counter, root = tmp_path / "launched", small_disk("size=25m") / "dossiers"
    counter.write_bytes(bytes(8))
    job = launch(*in_memory(LAUNCHER), counter, env={"NCCLGUARD_DIR": root, "TMPDIR": tmp_path})
    job.wait_until(lambda: int.from_bytes(counter.read_bytes(), "little") > 9000, "launches")
    os.kill(job.ranks[0].pid, ending)
    job.wait()
    journal = Journal(only_folder(root))
    assert disk_use(root) < 0.7 * MEGABYTE
    assert (journal.ending, journal.flags & COMPACTED) == ((SIGNALED, ending), 0)
    assert reader("report", root).stdout.startswith("terminated" if ending == signal.SIGTERM else "host crash")


def test_a_journal_in_memory_counts_as_live_until_its_process_is_killed(launch, run, in_memory, tmp_path):
    root = tmp_path / "dossiers"
    env = {"NCCLGUARD_DIR": root, "TMPDIR": tmp_path, "NCCLGUARD_JOB": "a"}
    job = launch(*in_memory(STEPS), "arm", "gate=end", env=env)
    job.reach_gate("end")
    folder = only_folder(root)
    # From another container, its pid is nobody's.
    foreign = folder.rename(folder.with_name(folder.name.rpartition("-p")[0] + "-p99999999"))
    pruning = {**env, "NCCLGUARD_JOB": "b", "NCCLGUARD_KEEP": 0}
    run(STEPS, "arm", "exit=1", env=pruning)
    assert "killed" not in reader("report", foreign).stdout
    assert foreign.exists()
    job.kill()
    assert "killed" in reader("report", foreign).stdout.splitlines()[0]
    run(STEPS, "arm", "exit=1", env=pruning)
    assert not foreign.exists()


@pytest.mark.parametrize("lock", ["kept", "lost"])
def test_ranks_killed_together_are_not_told_apart_by_who_had_a_file(launch, in_memory, tmp_path, lock):
    root = tmp_path / "dossiers"
    env = {"NCCLGUARD_DIR": root, "TMPDIR": tmp_path, "NCCLGUARD_JOB": "a", "WORLD_SIZE": 2}
    commands = [[STEPS], in_memory(STEPS)]
    ranks = [launch(*each, "arm", "gate=end", env={**env, "RANK": rank}) for rank, each in enumerate(commands)]
    for rank in ranks:
        rank.reach_gate("end")
    for rank in ranks:
        rank.kill()
    if lock == "lost":
        next(root.glob("*/*/.lock")).unlink()
    report = reader("report", root).stdout
    assert "2 of 2 ranks" in report
    assert "ended from outside" in report.splitlines()[0]
    assert "ahead of" not in report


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
    disk = small_disk("size=83m")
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


def test_where_no_disk_can_spare_a_journal_it_is_copied(run, in_memory, tmp_path):
    job = run(*in_memory(STEPS), "arm", f"raise={signal.SIGTERM.value}", env={"TMPDIR": tmp_path})
    assert "the journal stays in memory" in job.stderr
    assert Journal(only_folder(job.dossiers)).ending == (SIGNALED, signal.SIGTERM)
