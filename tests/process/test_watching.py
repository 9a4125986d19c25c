"""`ncclguard watch`, and what `run --report` tells hooks, metrics and schedulers."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import pytest

from harness import READER, ROOT, marked, reader, wait_until
from harness.dossier import script
from harness.schema import check_report

JOB = "tests/scenarios/jobs/watched.py"
SOON = {"NCCLGUARD_STALL": 2}
ESCAPES = "job\x1b]0;title\x07\x1b[2J\n"


class Hook:
    def __init__(self, folder, then=""):
        self.log = folder / "verdicts"
        self.path = script(folder / "hook", f'jq -c . >>"{self.log}"\n{then}')

    @property
    def reports(self):
        lines = self.log.read_text().splitlines(keepends=True) if self.log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    @property
    def verdicts(self):
        return [(report["verdict"]["kind"], report["verdict"]["ranks"]) for report in self.reports]


@pytest.fixture
def hook(tmp_path):
    return Hook(tmp_path)


@pytest.fixture
def watch(tmp_path):
    """Starts `watch`. Unless told otherwise, its output goes to the file `watch.log`."""
    with contextlib.ExitStack() as undo:

        def start(*arguments, **options):
            log = undo.enter_context((tmp_path / "watch.log").open("w"))
            options = {"stdout": log, "stderr": log, **options}
            process = undo.enter_context(subprocess.Popen([READER, "watch", "--interval=0.1", *arguments], **options))
            undo.callback(process.kill)
            return process

        yield start


def holds(path, text):
    return lambda: path.exists() and text in path.read_text()


def test_it_follows_one_job_from_before_its_start_to_its_end(launch, run, watch, hook, tmp_path):
    dossiers, metrics, log = tmp_path / "dossiers", tmp_path / "job.prom", tmp_path / "watch.log"
    dossiers.mkdir()
    watcher = watch(dossiers, "--on-verdict", hook.path, "--metrics", metrics)
    wait_until(holds(log, "waiting for a job to start"), "the first line")
    job = launch(JOB, ranks=2, env={**SOON, "NCCLGUARD_DIR": dossiers, "NCCLGUARD_JOB": ESCAPES})
    wait_until(holds(metrics, "\nncclguard_step{"), "a step")
    assert run("examples/device_fault.cu", env={"NCCLGUARD_DIR": dossiers}).statuses != [0]

    for count in (1, 2):  # the same hang, after a recovery, is news again
        job.open_gate("hang")
        wait_until(lambda count=count: len(hook.reports) == count, "the hook")
        (job.folder / "hang").unlink()
        wait_until(holds(metrics, 'kind="none"'), "the recovery")
        first = int(metrics.stat().st_mtime)
        wait_until(lambda first=first: metrics.stat().st_mtime > first + 2.5, "the recovery to settle")
    job.open_gate("fail")
    wait_until(lambda: job.ranks[1].status, "the failure")
    wait_until(lambda: ("exception", [1]) in hook.verdicts, "the last verdict")
    job.kill()

    assert watcher.wait(60) == 1
    assert hook.verdicts == [("rank_stalled", [1]), ("rank_stalled", [1]), ("exception", [1])]
    check_report(hook.reports[0])
    assert (metrics.stat().st_mode & 0o777, list(tmp_path.glob(".ncclguard*"))) == (0o644, [])
    text = log.read_text()
    assert f" for rank 1, at {marked(JOB, 'hang')}\n" in text
    assert "\nexception on rank 1" in text
    assert not {"\x1b", "\x07"} & set(text)
    assert text.count("  records ") < 20  # only changes are logged


def test_on_a_terminal_it_redraws_one_screen(launch, watch):
    job = launch(JOB, ranks=2, env={"NCCLGUARD_JOB": ESCAPES})
    job.wait_for("stepping")
    own, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 4, 200, 0, 0))
    watcher = watch(job.dossiers, stdout=its, env={**os.environ, "TERM": "xterm"})
    os.close(its)
    with open(own, "rb", buffering=0) as terminal:
        seen = b""
        while seen.count(b"\x1b[J") < 3:
            seen += terminal.read(4096)
        job.open_gate("stop")
        with contextlib.suppress(OSError):
            while terminal.read(4096):
                pass
    assert watcher.wait(60) == 0
    frames = seen.split(b"\x1b[J")[:3]
    assert [(frame[:3], frame.count(b"\n")) for frame in frames] == [(b"\x1b[H", 3)] * 3
    assert (seen.count(b"\x1b[2J"), seen.count(b"\x07")) == (1, 0)


def test_it_passes_over_an_old_job_and_a_check_for_a_gpu(launch, run, watch, hook, tmp_path):
    place = {"NCCLGUARD_DIR": str(tmp_path / "dossiers")}
    run("examples/device_fault.cu", env=place)
    watcher = watch("--on-verdict", hook.path, env={**os.environ, **place})
    wait_until(holds(tmp_path / "watch.log", "waiting for a job to start"), "the first line")
    run(sys.executable, "-c", "import torch; torch.ones(1, device='cuda')", env=place)
    wait_until(holds(tmp_path / "watch.log", ": ended at "), "the check's end")
    job = launch(JOB, ranks=2, env=place)
    job.open_gate("fail")
    wait_until(lambda: hook.reports, "the hook")
    job.kill()
    assert (watcher.wait(60), hook.verdicts) == (1, [("exception", [1])])


@pytest.mark.parametrize("case", ["a server may be idle", "the awaited rank's records are elsewhere"])
def test_no_hang_is_confirmed_where(launch, tmp_path, case):
    flags, elsewhere = (["--serve"], {}) if "server" in case else ([], {1: {"NCCLGUARD_DIR": tmp_path / "other"}})
    job = launch(JOB, *flags, ranks=2, env=SOON, rank_env=elsewhere)
    job.wait_for("stepping")
    job.open_gate("hang")
    job.wait_for("work has stalled", rank=0)

    def long_idle():
        status = json.loads(reader("status", "--format=json", job.dossiers).stdout)
        return status["idle_seconds"] > 3 and status

    assert wait_until(long_idle, "a long wait", interval=0.25)["state"] == "waiting"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["watch", "missing"], "missing does not exist"),
        (["watch", "-"], "needs a folder"),
        (["watch", ".", "--interval", "soon"], "--interval takes a number of seconds"),
        (["watch", ".", "--on-verdict", "curl -d @- localhost"], "it takes no arguments"),
        (["watch", ".", "--metrics", "missing/job.prom"], "cannot write missing/job.prom: No such file"),
        (["watch", ".", "--metrics", "."], "is not a plain file"),
        (["status", "."], "nothing to read"),
        (["run", "--metrics", "job.prom", "touch", "ran"], "--metrics needs --report"),
        (["run", "--report", "--on-verdict", "./missing", "touch", "ran"], "is not a program"),
        (["list", ".", "--since", "2026-02-30"], "--since takes an age"),
        (["list", ".", "--since", "12"], "--since takes an age"),
    ],
)
def test_bad_usage_names_its_cause_and_starts_nothing(tmp_path, arguments, cause):
    result = reader(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in result.stderr


@pytest.fixture
def supervised(launch, store):
    """Two ranks under `run --report`. The shell between them passes no signal on, and ends with rank 1."""

    def start(*flags, env=()):
        rank = f'RANK=$0 LOCAL_RANK=$0 NCCL_HOSTID=rank$0 WORLD_SIZE=2 exec "{sys.executable}" "{ROOT / JOB}"'
        shell = f"sh -c '{rank}' 0 & first=$!; sh -c '{rank}' 1; status=$?; kill $first; wait; exit $status"
        job = launch(READER, "run", "--report", *flags, "sh", "-c", shell, shim=False, env={**store, **dict(env)})
        job.wait_for("stepping")
        return job

    return start


under_run = pytest.mark.unsanitized("address", "thread", reason="the runtime would be preloaded into the shell")


@under_run
def test_a_confirmed_hang_is_ended_once_its_dossiers_are_written(supervised, hook, tmp_path):
    metrics, message = tmp_path / "job.prom", tmp_path / "termination-log"
    flags = ["--on-verdict", hook.path, "--metrics", metrics, "--termination-log", message]
    job = supervised("--end-on-hang", *flags, env=SOON)
    job.open_gate("hang")
    assert (job.wait().statuses, job.pids()) == ([124], [])
    assert hook.verdicts == [("rank_stalled", [1])]
    assert "ncclguard: ending job " in job.stderr
    assert message.read_text().startswith("rank 1 stalled")
    assert message.read_text() in job.stderr
    assert (job.report().kind, job.report().line) == ("rank_stalled", marked(JOB, "hang"))
    assert list(job.dossiers.rglob("summary.txt"))
    assert [line[-2:] for line in metrics.read_text().splitlines() if line.startswith("ncclguard_running")] == [" 0"]


@under_run
def test_a_hang_is_left_alone_unless_asked(supervised, hook, tmp_path):
    job = supervised("--on-verdict", hook.path, "--exit-by-action", "--termination-log", "message", env=SOON)
    job.open_gate("hang")
    wait_until(lambda: hook.reports, "the hook")
    job.open_gate("fail")
    (job.folder / "hang").unlink()
    assert job.wait().statuses == [81]
    assert hook.verdicts == [("rank_stalled", [1]), ("exception", [1])]


@under_run
def test_a_preempted_job_exits_with_the_status_for_a_retry(launch):
    place = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    job = launch(READER, "run", "--report", "--exit-by-action", sys.executable, ROOT / JOB, shim=False, env=place)
    job.wait_for("stepping")
    job.ranks[0].signal(signal.SIGTERM)
    assert job.wait().statuses == [83]


@pytest.fixture
def report_on(run, backend):
    def start(program, *flags):
        return run(READER, "run", "--report", *flags, *backend.command(program), shim=False)

    return start


@under_run
@pytest.mark.parametrize(
    ("program", "status"), [("examples/healthy.cu", 0), ("examples/device_fault.cu", 85), ("false", 85)]
)
def test_the_exit_status_tells_the_action(report_on, program, status):
    assert report_on(program, "--exit-by-action").statuses == [status]


@under_run
def test_a_failing_hook_changes_no_status_and_a_healthy_job_tells_nobody(report_on, tmp_path):
    hook = Hook(tmp_path, then="echo from the hook; exit 7")
    flags = ["--on-verdict", hook.path, "--termination-log", tmp_path / "message", "--end-on-hang"]
    job = report_on("examples/healthy.cu", *flags)
    assert (job.statuses, job.stderr, hook.reports, (tmp_path / "message").exists()) == ([0], "", [], False)
    job = report_on("examples/device_fault.cu", *flags)
    assert (job.statuses, hook.verdicts) == ([1], [("device_fault", [0])])
    assert job.stderr.endswith(f"from the hook\nncclguard: {hook.path} exited with status 7\n")


@under_run
def test_a_job_that_succeeds_after_a_restart_has_not_failed(run, backend, hook, tmp_path):
    (fails,), (succeeds,) = backend.command("examples/device_fault.cu"), backend.command("examples/healthy.cu")
    flags = ["--job=train", "--on-verdict", hook.path, "--metrics=job.prom", "--termination-log=message"]
    job = run(READER, "run", "--report", *flags, "sh", "-c", f"{fails} || {succeeds}", shim=False)
    assert (job.statuses, hook.verdicts, (job.folder / "message").exists()) == ([0], [("device_fault", [0])], False)
    metrics = (job.folder / "job.prom").read_text()
    assert 'ncclguard_attempt{job_name="train"} 2\n' in metrics
    assert 'kind="none"' in metrics


@under_run
@pytest.mark.parametrize("own", ["the program's own message", "x" * 3800, "x" * 5000], ids=len)
def test_the_termination_log_keeps_the_programs_message_within_its_limit(report_on, tmp_path, own):
    message = tmp_path / "message"
    message.write_text(own)
    report_on("examples/device_fault.cu", "--termination-log", message)
    text = message.read_text()
    assert text.startswith(own + "\ndevice fault on rank 0" if len(own) < 4096 else own)
    assert len(text.encode()) <= max(4096, len(own))
