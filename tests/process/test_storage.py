"""Whatever happens to its folders, the job runs on, with one warning."""

import json
import os
import shutil
import signal
import stat
import uuid
from pathlib import Path

import pytest

from harness import SHIM
from harness.dossier import (
    ABORTED,
    RUNNING,
    SIGNALED,
    STEPS,
    Journal,
    folders,
    only_folder,
    state_records,
    summary,
    warnings,
)

STRANGER = 54321
PERIOD_NS = 27 * 10**9  # the least between two routine writes
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")


@pytest.fixture
def temporary(tmp_path):
    """The private temporary root of a job that has TMPDIR set to its parent."""
    (tmp_path / "tmp").mkdir()
    return tmp_path / f"tmp/ncclguard-{os.geteuid()}"


def settings(folder, temporary, **more):
    return {"NCCLGUARD_DIR": folder, "TMPDIR": temporary.parent, **more}


def test_the_default_folder(run, tmp_path):
    run(STEPS, "arm", env={"XDG_STATE_HOME": None, "HOME": tmp_path / "home"})
    assert only_folder(tmp_path / "home/.local/state/ncclguard").parent.name == "local"


def test_a_folder_that_cannot_be_made_gives_one_warning_for_the_node(run, tmp_path, temporary):
    (tmp_path / "file").touch()
    job = run(STEPS, "arm", ranks=4, env=settings(tmp_path / "file/dossiers", temporary))
    assert job.statuses == [0] * 4
    [warning] = warnings(job.stderr)
    assert f"{tmp_path}/file/dossiers (Not a directory); dossiers go to {temporary}" in warning
    assert len(folders(temporary)) == 4


@pytest.mark.parametrize("steps", ["arm abort", "abort"])
@pytest.mark.parametrize(("options", "cause"), [("size=64k", "No space left"), ("ro", "Read-only file system")])
def test_a_full_or_read_only_disk(run, small_disk, temporary, options, cause, steps):
    job = run(STEPS, *steps.split(), env=settings(small_disk(options), temporary))
    assert job.statuses == ABORTED
    assert job.stderr.count(cause) == 1
    assert "called abort()" in summary(temporary)


@pytest.mark.unsanitized("thread", reason="ThreadSanitizer writes a file as it starts")
def test_where_no_file_can_be_written_the_log_is_the_dossier(run, backend, tmp_path, temporary):
    limited = '(ulimit -f 0; "$@"; echo "status $?") 2>&1 | cat >&2'
    job = run("sh", "-c", limited, "sh", *backend.command(STEPS), "arm", "segv", env=settings("d", temporary))
    assert f"status {128 + signal.SIGSEGV}" in job.stderr
    assert job.stderr.count("File too large") == 1
    assert state_records(job.stderr)[0]["incidents"]


def delete_root(folder):
    shutil.rmtree(folder.parents[1])


def truncate_journal(folder):
    os.truncate(folder / "journal", 0)


@pytest.mark.parametrize("damage", [delete_root, truncate_journal])
def test_files_that_are_lost_in_mid_run_are_written_again(launch, damage):
    job = launch(STEPS, "arm", "gate=damaged", "abort")
    job.reach_gate("damaged")
    damage(only_folder(job.dossiers))
    job.wait_for("was removed or damaged")
    job.open_gate("damaged")
    assert job.wait().statuses == ABORTED
    assert job.stderr.count("was removed or damaged") == 1
    assert job.report().kind == "host_crash"


def test_a_deleted_journal_is_written_again_before_a_kill(launch):
    job = launch(STEPS, "arm", "gate=never")
    job.reach_gate("never")
    folder = only_folder(job.dossiers)
    delete_root(folder)
    job.wait_until((folder / "journal").exists, "a copy")
    job.kill()
    assert Journal(folder).ending == (RUNNING, 0)


def test_a_deleted_journal_is_written_again_at_sigterm(launch):
    job = launch(STEPS, "arm", "gate=never")
    job.reach_gate("never")
    delete_root(only_folder(job.dossiers))
    job.ranks[0].signal(signal.SIGTERM)
    assert job.wait().statuses == [-signal.SIGTERM]
    assert Journal(only_folder(job.dossiers)).ending == (SIGNALED, signal.SIGTERM)


def test_a_network_folder_gets_the_state_record_alone(launch, tmp_path, temporary):
    job = launch("examples/healthy.cu", env=settings(tmp_path / "network", temporary, NCCLGUARD_LOCAL_DIR=temporary))
    assert (job.wait().statuses, job.stderr) == ([0], "")
    [state] = only_folder(job.dossiers).iterdir()
    assert json.loads(state.read_text())["clean"]
    assert state.parent.name == only_folder(temporary).name
    assert job.report().kind == "none"


@pytest.mark.parametrize("steps", ["arm abort", "abort"])
def test_an_incident_copies_the_journal_to_a_network_folder(run, tmp_path, temporary, steps):
    job = run(STEPS, *steps.split(), env=settings(tmp_path / "network", temporary))
    assert "called abort()" in summary(temporary)
    shutil.rmtree(temporary)
    assert sorted(path.name for path in only_folder(job.dossiers).iterdir()) == ["journal", "state.json", "summary.txt"]
    assert job.report().kind == "host_crash"


@pytest.mark.parametrize(
    ("steps", "status"),
    [
        ("silence_network arm", 0),
        ("arm silence_network", 0),
        ("arm silence_network abort", -signal.SIGABRT),
        (f"arm silence_network raise={signal.SIGTERM.value}", -signal.SIGTERM),
    ],
)
def test_a_file_system_that_stops_answering(run, tmp_path, temporary, steps, status):
    job = run(STEPS, *steps.split(), env=settings(tmp_path / "network", temporary))
    assert job.statuses == [status]
    assert job.stderr.count("does not answer") == 1
    assert (only_folder(temporary) / "journal").exists()


def test_an_unarmed_abort_leaves_its_dossier_elsewhere(run, tmp_path, temporary):
    job = run(STEPS, "silence_network", "abort", env=settings(tmp_path / "network", temporary))
    assert job.statuses == ABORTED
    assert job.stderr.count("does not answer") == 1
    assert "called abort()" in summary(temporary)


@pytest.mark.parametrize("steps", ["arm abort", "abort"])
def test_a_local_folder_that_does_not_answer(run, tmp_path, steps):
    job = run(STEPS, "silence_network", *steps.split(), env={"NCCLGUARD_LOCAL_DIR": tmp_path / "network"})
    assert job.statuses == ABORTED
    assert job.stderr.count("network does not answer") == 1
    assert "called abort()" in summary(job.dossiers)


@pytest.mark.parametrize("steps", ["arm abort", "silence_network arm abort", "silence_network abort"])
def test_a_tmpdir_on_the_network_is_passed_over(run, tmp_path, steps):
    (tmp_path / "network").mkdir()
    (tmp_path / "file").touch()
    name = f"test-{uuid.uuid4().hex}"
    env = {"NCCLGUARD_DIR": tmp_path / "file", "TMPDIR": tmp_path / "network", "NCCLGUARD_JOB": name}
    assert run(STEPS, *steps.split(), env=env).statuses == ABORTED
    [written] = Path("/tmp").glob(f"ncclguard-*/{name}/*/summary.txt")
    shutil.rmtree(written.parents[1])
    assert list((tmp_path / "network").iterdir()) == []


@pytest.mark.parametrize(("mode", "file", "folder"), [(None, 0o600, 0o700), ("0640", 0o640, 0o750)])
@pytest.mark.parametrize("umask", ["000", "077"])
def test_permissions(run, backend, mode, file, folder, umask):
    command = ["sh", "-c", f'umask {umask}; exec "$@"', "sh", *backend.command(STEPS), "arm", "abort"]
    job = run(*command, env={"NCCLGUARD_MODE": mode})
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in job.dossiers.rglob("*")}
    assert modes == {(True, folder), (False, file)}


def test_links_in_the_dossiers_place_are_not_followed(launch, tmp_path, temporary):
    target = tmp_path / "target"
    target.mkdir()
    (target / "precious").write_text("unchanged")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/local").symlink_to(target)
    job = launch(STEPS, "arm", "gate=planted", "abort", env=settings(tmp_path / "root", temporary))
    job.reach_gate("planted")
    written = only_folder(job.dossiers) / "summary.txt"
    written.unlink()
    written.symlink_to(target / "precious")
    job.open_gate("planted")
    job.wait()
    assert "called abort()" in summary(job.dossiers)
    assert [path.read_text() for path in target.iterdir()] == ["unchanged"]


@pytest.mark.parametrize("plant", ["link", "open", pytest.param("foreign", marks=as_root)])
def test_a_temporary_folder_that_is_not_private_is_left_alone(run, tmp_path, temporary, plant):
    taken = tmp_path / "taken" if plant == "link" else temporary
    taken.mkdir()
    if plant == "link":
        temporary.symlink_to(taken)
    elif plant == "open":
        taken.chmod(0o777)
    else:
        os.chown(taken, STRANGER, STRANGER)
    for _ in range(2):
        run(STEPS, "arm", "abort", env=settings(tmp_path / "network", temporary))
    assert list(taken.iterdir()) == []
    [other] = temporary.parent.glob("ncclguard-*-*")
    assert len(list(other.glob("*/*/summary.txt"))) == 2


@as_root
@pytest.mark.parametrize("owner", [0, STRANGER])
def test_only_the_users_own_link_leads_to_the_root(run, tmp_path, temporary, owner):
    for name in ("shared", "target"):
        (tmp_path / name).mkdir()
    (tmp_path / "shared").chmod(0o1777)
    link = tmp_path / "shared/dossiers"
    link.symlink_to(tmp_path / "target")
    os.lchown(link, owner, owner)
    run(STEPS, "arm", env=settings(link, temporary))
    assert (len(folders(tmp_path / "target")), len(folders(temporary))) == ((0, 1) if owner else (1, 0))


def test_labels_cannot_leave_the_root(run):
    job = run(STEPS, "arm", env={"NCCLGUARD_JOB": "../../out", "NCCLGUARD_NODE": "a/b\x1b" + "c" * 500})
    assert only_folder(job.dossiers).parent.name == "_._.._out"


@as_root
def test_a_privileged_program_honours_no_setting(run, backend, tmp_path):
    program = shutil.copy(backend.command(STEPS)[0], tmp_path)
    steps = [f"load_shim={SHIM}", "arm"]
    assert len(folders(run(program, *steps, shim=False).dossiers)) == 1
    os.chown(program, 0, STRANGER)
    os.chmod(program, 0o2755)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("the file system ignores set-group-id")
    job = run(program, *steps, shim=False, env={"NCCLGUARD_DIR": "dossiers"})
    assert (job.stdout, job.dossiers.exists()) == ("loaded\nfolder none\n", False)


def test_no_secret_reaches_a_dossier_or_the_log(run):
    secret = "hunter2-do-not-keep"
    env = dict.fromkeys(["HF_TOKEN", "NCCL_SECRET_TOKEN", "NCCLGUARD_TOKEN", "AWS_SECRET_ACCESS_KEY"], secret)
    job = run("examples/device_fault.cu", f"--password={secret}", env=env)
    files = [path for path in job.dossiers.rglob("*") if path.is_file()]
    assert "summary.txt" in [path.name for path in files]
    assert not any(secret.encode() in path.read_bytes() for path in files)
    assert secret not in job.stderr


def test_a_long_wait_reaches_a_network_folder_before_it_is_a_stall(launch, tmp_path, temporary):
    hang = "call=ncclAllReduce,nth=1,code=hang"
    env = settings(tmp_path / "network", temporary, NCCLGUARD_LOCAL_DIR=temporary, CUDASIM_INJECT=hang)
    job = launch("examples/healthy.cu", env=env)

    def waiting():
        records = [json.loads(path.read_text()) for path in job.dossiers.glob("*/*/state.json")]
        return next((record for record in records if "ncclAllReduce" in record["texts"]), None)

    record = job.wait_until(waiting, "a record of the wait")
    assert record["time"] - record["started"] < PERIOD_NS
    assert "incidents" not in record
