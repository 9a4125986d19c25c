"""NCCLGUARD_KEEP."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import SHIM
from harness.dossier import STEPS, folders, summary, warnings

MEGABYTE = 1 << 20
JOURNAL = 16 * MEGABYTE  # a little more than a whole one


@pytest.fixture
def root(tmp_path):
    return tmp_path / "dossiers"


@pytest.fixture
def attempt(run, backend, root):
    """Runs a process of the job, and returns its folder."""

    def start(job, *steps, keep="1T", **more):
        env = {"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": job, "NCCLGUARD_KEEP": keep, **more}
        pid = run("env", "-C", root.parent, *backend.command(STEPS), *steps, env=env).ranks[0].pid
        [folder] = root.glob(f"*/*-p{pid}")
        return folder

    return start


@pytest.fixture
def locks(build):
    """The settings of a process on a file system whose locks are odd in the given way."""
    library = build("odd_locks.c", "locks.so")
    return lambda how: {"LD_PRELOAD": f"{SHIM} {library}", "ODD_LOCKS": how}


@pytest.mark.parametrize(("steps", "keep"), [(["arm", "abort"], 3 * JOURNAL), (["abort"], 60_000)])
@pytest.mark.parametrize("job", ["8812", None])
def test_a_crash_loop_stays_within_the_limit_and_keeps_its_first_failure(attempt, root, job, steps, keep):
    runs = [attempt(job, *steps, keep=keep) for _ in range(9)]
    kept = [folder for folder in runs if folder.exists()]
    assert kept == [runs[0], *runs[1 - len(kept) :]]
    assert 2 < len(kept) < len(runs)
    assert sum(file.stat().st_blocks * 512 for folder in kept[:-1] for file in folder.iterdir()) <= keep


def test_clean_runs_go_before_older_failures(attempt):
    failures = [attempt("a", "arm", "exit=1") for _ in range(2)]
    clean = attempt("b", "arm")
    room = sum(file.stat().st_blocks * 512 for folder in failures for file in folder.iterdir())
    attempt("c", "arm", keep=room)
    assert all(folder.exists() for folder in failures)
    assert not clean.parent.exists()


def test_a_live_run_is_kept_with_its_ranks_that_have_ended(attempt, launch, root):
    live = launch(STEPS, "arm", "gate=end", env={"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": "a"})
    live.reach_gate("end")
    attempt("a", "arm")
    unrelated = attempt("b", "arm")
    attempt("c", "arm", keep=0)
    assert (len(list((root / "a").iterdir())), unrelated.exists()) == (2, False)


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
def test_where_locks_cannot_tell_the_heartbeat_does(attempt, launch, root, locks, how):
    first_failure = attempt("a", "arm", "exit=1")
    live = launch(STEPS, "arm", "gate=end", env={"NCCLGUARD_DIR": root, "NCCLGUARD_JOB": "a", **locks(how)})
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
