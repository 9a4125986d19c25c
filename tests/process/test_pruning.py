"""NCCLGUARD_KEEP."""

import os
import shutil
import signal
import struct
import sys
from pathlib import Path

import pytest

from harness import SHIM, reader
from harness.dossier import LAUNCHES, PROCESS, STEPS, TEXT, Journal, disk_use, folders, summary, warnings

MEGABYTE = 1 << 20
DAY_NS = 86400 * 10**9


@pytest.fixture
def root(tmp_path):
    return tmp_path / "dossiers"


@pytest.fixture
def attempt(run, backend, root):
    """Runs a process of the job, and returns its folder."""

    def start(job, *steps, keep="1T", **more):
        env = {"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": job, "NCCLGUARD_KEEP": keep, **more}
        pid = run("env", "-C", root.parent, *backend.command(STEPS), *steps, env=env).ranks[0].pid
        folder = max(root.glob(f"*/*-p{pid}"), key=lambda path: path.name)  # pids come round again
        return folder

    return start


@pytest.fixture
def live_run(launch, root):
    """Starts a process of the job, which lives until its gate `end` opens."""
    return lambda job, **more: launch(
        STEPS, "arm", "gate=end", env={"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": job, **more}
    )


@pytest.fixture
def locks(build):
    """The settings of a process on a file system whose locks are odd in the given way."""
    library = build("odd_locks.c", "locks.so")
    return lambda how: {"LD_PRELOAD": f"{SHIM} {library}", "ODD_LOCKS": how}


def clone(folder, job, days_old=0, number=0):
    """Copies a process's folder to a job, as a run that ended that much earlier."""
    copy = shutil.copytree(folder, folder.parents[1] / job / f"{folder.name}-{number + 2}")
    original = Journal(folder)
    process = original.section(PROCESS)[1]
    with (copy / "journal").open("r+b") as journal:
        # The new label takes the place of the boot's id, which an ended process can do without.
        [boot_id] = struct.unpack_from("<I", original.bytes, process + 80)
        journal.seek(original.section(TEXT)[1] + boot_id)
        journal.write(struct.pack("<I", len(job)) + job.encode())
        journal.seek(process + 72)
        journal.write(struct.pack("<I", boot_id))
        journal.seek(process + 16)
        [wall_offset] = struct.unpack("<q", journal.read(8))
        journal.seek(-8, os.SEEK_CUR)
        journal.write(struct.pack("<q", wall_offset - int(days_old * DAY_NS)))
    return copy


def room_for(folder, runs):
    """A limit that holds so many such runs, each in a job of its own, and not one more."""
    return int((runs + 0.5) * disk_use(folder.parent)) + folder.parents[1].stat().st_blocks * 512


@pytest.mark.parametrize("steps", ["arm abort", "abort"])
@pytest.mark.parametrize("job", ["8812", None])
def test_a_crash_loop_stays_within_the_limit_and_keeps_its_first_failure(attempt, root, job, steps):
    first = attempt(job, *steps.split())
    keep = room_for(first, 3)
    runs = [first, *(attempt(job, *steps.split(), keep=keep) for _ in range(7))]
    kept = [folder for folder in runs if folder.exists()]
    assert kept == [first, *runs[1 - len(kept) :]]
    assert 2 < len(kept) < len(runs)
    assert disk_use(root) <= keep


@pytest.mark.parametrize(
    ("jobs", "room"), [(8, 3), pytest.param(1000, 300, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_failed_jobs_stay_within_the_limit_and_the_newest_are_kept(attempt, root, jobs, room):
    runs = [attempt("0", "arm", "abort")]
    keep = room_for(runs[0], room)
    for job in range(1, jobs):
        runs.append(attempt(str(job), "arm", "abort", keep=keep))
        assert disk_use(root) <= keep
    kept = [folder for folder in runs if folder.exists()]
    assert kept == runs[-len(kept) :]
    assert len(kept) >= room * 0.9


def test_runs_go_in_order_of_their_worth(attempt, root):
    clean, usual, rare = attempt("x", "arm"), attempt("y", "arm", "exit=1"), attempt("z", "arm", "exit=2")
    other = attempt("w", "arm", "exit=3")
    order = [
        clone(clean, "clean"),
        clone(usual, "old-repeat", days_old=3),
        clone(rare, "old-and-unlike-any-other", days_old=9),
        clone(usual, "new-repeat", days_old=0.2),
        clone(other, "new-and-unlike-any-other", days_old=0.3),
    ]
    newest = clone(usual, "newest", days_old=0.1)
    for original in (clean, usual, rare, other):
        shutil.rmtree(original.parent)
    pruner = attempt("pruner", "arm")
    for gone in range(1, len(order) + 1):
        keep = disk_use(root) - 1
        shutil.rmtree(pruner.parent)
        pruner = attempt("pruner", "arm", keep=keep)
        assert [folder for folder in order if not folder.exists()] == order[:gone]
    assert newest.exists()


def test_the_newest_failure_is_kept_for_a_day_whatever_its_size(attempt):
    failure = attempt("a", "arm", "abort")
    old, misdated = clone(failure, "old", days_old=2), clone(failure, "misdated", days_old=-2)
    attempt("b", "arm", keep=0)
    assert (failure.exists(), old.exists(), misdated.exists()) == (True, False, False)
    old = clone(failure, "old", days_old=2)
    shutil.rmtree(failure)
    attempt("b", "arm", keep=0)
    assert not old.exists()


@pytest.mark.parametrize("file", ["journal", ".journal.4121", "state.json", "gpu.core"])
def test_files_that_cannot_be_read_count_too(attempt, root, file):
    damaged = attempt("a", "arm")
    for whole in damaged.iterdir():
        whole.unlink()
    (damaged / file).write_bytes(b"x" * MEGABYTE)
    attempt("b", "arm", keep=MEGABYTE)
    assert not damaged.parent.exists()


def test_a_process_that_lives_on_does_not_keep_every_run_of_its_job(attempt, live_run):
    live_run("a").reach_gate("end")
    runs = [attempt("a", "arm", "exit=1", keep=0) for _ in range(12)]
    assert [folder.exists() for folder in runs[-3:]] == [False, False, True]


def test_a_large_folder_is_kept_within_the_limit_by_its_index(attempt, live_run, root):
    def prune(job, keep, finished):
        """An exit cuts pruning short, so the process lives until the last step, which is to update the index."""
        process = live_run(job, NCCLGUARD_KEEP=keep)
        process.wait_until(finished, "the end of pruning")
        process.open_gate("end")
        process.wait()

    model = attempt("model", "arm", "exit=1")
    keep = room_for(model, 200)
    old = [clone(model, f"job{age % 150}", days_old=2 + age, number=age) for age in range(300)]
    prune("a", keep, lambda: any(name.startswith(".index-") for name in os.listdir(root)))
    [index] = root.glob(".index-*")
    first_size = index.stat().st_size
    marked = next(folder for folder in reversed(old) if folder.exists())
    marked = marked.rename(f"{marked}.keep")
    prune("b", keep * 3 // 4, lambda: index.stat().st_size < first_size)
    assert keep // 2 < disk_use(root) - disk_use(marked.parent) <= keep * 3 // 4
    index.write_bytes(b"\xff" * 100_000)
    prune("c", 0, lambda: not index.exists())
    assert {folder.parent.name for folder in folders(root)} == {"model", "c", marked.parent.name}


def test_on_a_slow_disk_an_exit_leaves_the_rest_of_pruning_to_the_next_process(attempt, live_run, build):
    model = attempt("model", "arm", "exit=1")
    old = [clone(model, f"job{age}", days_old=2 + age) / "journal" for age in range(20)]
    slow = {"LD_PRELOAD": f"{SHIM} {build('slow_removal.c', 'slow.so')}", "REMOVAL_MS": 200}
    attempt("a", "arm", keep=0, **slow)
    left = [journal for journal in old if journal.exists()]
    assert left
    assert left == old[: len(left)]
    later = live_run("b", NCCLGUARD_KEEP=0)
    later.wait_until(lambda: not any(journal.exists() for journal in old), "the removal of the rest")


def test_the_fallback_folder_is_pruned_too(run, tmp_path):
    (tmp_path / "file").touch()
    for job in "abc":
        env = {"NCCLGUARD_DIR": tmp_path / "file", "TMPDIR": tmp_path, "NCCLGUARD_JOB": job, "NCCLGUARD_KEEP": 0}
        run(STEPS, "arm", "abort", env=env)
    assert [path.name for path in tmp_path.glob("ncclguard-*/*")] == ["c"]


def test_a_live_run_is_kept_with_its_ranks_that_have_ended(attempt, live_run, root):
    live_run("a").reach_gate("end")
    attempt("a", "arm")
    unrelated = attempt("b", "arm")
    attempt("c", "arm", keep=0)
    assert (len(list((root / "a").iterdir())), unrelated.exists()) == (2, False)


def test_a_launch_beside_a_long_lived_process_is_not_cut(attempt, live_run):
    live_run("a").reach_gate("end")
    for _ in range(8):
        attempt("a", "arm")
    live_run("a", RANK=0, WORLD_SIZE=2).reach_gate("end")
    failed = attempt("a", "arm", "abort", RANK=1, WORLD_SIZE=2)
    attempt("b", "arm", "exit=1", keep=0)
    assert failed.exists()


def test_a_rank_that_died_before_its_peers_armed_belongs_to_their_run(attempt):
    earlier = [attempt("a", "arm", "exit=1", RANK=rank, WORLD_SIZE=2) for rank in (0, 1)]
    ranks = [attempt("a", "arm", "exit=1", RANK=rank, WORLD_SIZE=2) for rank in (1, 0)]
    attempt("b", "arm", keep=0)
    assert [folder.exists() for folder in earlier + ranks] == [False, False, True, True]


def test_a_copy_of_a_jobs_folder_is_kept(attempt, root):
    folder = attempt("a", "arm", "abort")
    kept = shutil.copytree(folder.parent, root / "a.keep")
    attempt("b", "arm", "exit=1", keep=0)
    assert (folder.exists(), (kept / folder.name / "journal").exists()) == (False, True)


def test_a_fresh_failure_is_shrunk_before_it_is_removed(attempt, launch, root, tmp_path):
    counter = tmp_path / "launched"
    counter.write_bytes(bytes(8))
    job = launch("tests/programs/numbered_launches.cu", counter, env={"NCCLGUARD_DIR": root})
    job.wait_until(lambda: int.from_bytes(counter.read_bytes(), "little") > 9000, "launches")
    os.kill(job.ranks[0].pid, signal.SIGABRT)
    job.wait()
    [folder] = folders(root)
    (folder / "gpu.core").write_bytes(bytes(MEGABYTE))
    whole = Journal(folder)
    by_seq = {int.from_bytes(record[:8], "little"): record for record in whole.records(LAUNCHES)}
    tail = [seq for seq in by_seq if seq > whole.section(LAUNCHES)[3] - 2048]
    verdict = reader("report", folder).stdout.splitlines()[0]
    attempt("b", "arm", "exit=1", keep=MEGABYTE * 3 // 4)
    assert disk_use(root) <= MEGABYTE * 3 // 4
    after = list(Journal(folder).records(LAUNCHES))
    assert after == [by_seq[seq] for seq in sorted(tail, key=lambda seq: (seq - 1) % 2048)]
    assert reader("report", folder).stdout.splitlines()[0] == verdict


def test_only_the_shims_own_files_are_removed(attempt, root, tmp_path):
    old = attempt("a", "arm")
    renamed = shutil.copytree(old, old.with_name("the-interesting-one"))
    elsewhere = shutil.copytree(old.parent, tmp_path / "elsewhere")
    (root / "link").symlink_to(elsewhere)
    extended = shutil.copytree(old, old.with_name(old.name + ".keep"))
    mine = [".summary.txt.swp", "notes.txt"]
    for name in [*mine, ".journal.4121"]:
        (old / name).write_text("text")
    attempt("b", "arm", keep=0)
    assert sorted(os.listdir(old)) == mine
    assert (extended / "journal").exists()
    assert (renamed / "journal").exists()
    assert (elsewhere / old.name / "journal").exists()


@pytest.mark.parametrize("steps", ["abort", "arm abort"])
def test_a_dying_process_keeps_its_own_dossier(attempt, steps):
    attempt("a", *steps.split())
    assert (attempt("a", *steps.split(), keep=0) / "summary.txt").exists()


def test_a_failure_that_is_followed_by_an_exec_is_not_clean(attempt):
    failed = attempt("a", "arm", "handler_execs", "abort")
    replaced = attempt("b", "arm", "exec=true")
    attempt("c", "arm", keep=0)
    assert (failed.exists(), replaced.exists()) == (True, False)


@pytest.mark.parametrize("how", ["refused", "per-node"])
def test_where_locks_cannot_tell_the_heartbeat_does(attempt, live_run, root, locks, how):
    first_failure = attempt("a", "arm", "exit=1")
    live = live_run("a", **locks(how))
    live.reach_gate("end")
    [folder] = set(folders(root)) - {first_failure}
    if how == "per-node":
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
        with (folder / "journal").open("r+b") as journal:
            journal.seek(journal.read().index(boot_id))
            journal.write(b"another")
    ended = attempt("b", "arm")
    attempt("c", "arm", keep=0, **locks(how))
    assert (folder.exists(), ended.exists()) == (True, False)


@pytest.mark.parametrize("folder", ["local", "network"])
def test_pruning_that_never_ends_holds_up_no_evidence(run, tmp_path, locks, folder):
    env = {"NCCLGUARD_DIR": tmp_path / folder, "TMPDIR": tmp_path, **locks("endless")}
    job = run(STEPS, "arm", "abort", env=env)
    assert job.statuses == [-signal.SIGABRT]
    assert "called abort()" in summary(tmp_path / folder)
    assert not [line for line in warnings(job.stderr) if "does not answer" in line]


def test_runs_with_one_pid_in_one_second_do_not_share_a_folder(run):
    code = "import ctypes, os, sys; ctypes.CDLL(None).ncclguard_write_dossier(); "
    code += "sys.argv[1:] and os.execv(sys.argv[1], sys.argv[1:])"
    job = run(sys.executable, "-Sc", code, *[sys.executable, "-Sc", code] * 4)
    assert len(folders(job.dossiers)) == 5
