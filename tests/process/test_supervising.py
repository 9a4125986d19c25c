"""Under `run --report` a job gets the signals that it gets under `run`, where it is the process that was started."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from harness import READER, SHIM, sanitizers, wait_until
from harness.programs import SOURCES

LISTS = [sys.executable, SOURCES / "lists_signals.py"]
SAVES = [sys.executable, SOURCES / "saves_checkpoint.py"]
both_ways = pytest.mark.parametrize("flags", [[], ["--report"]], ids=["run", "report"])


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def state(pid):
    """Z for a process that has ended, whether or not it was reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def as_from_a_shell():
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Starts `ncclguard run` as the leader of a process group, and returns once the job has printed a line."""
    started = []

    def start(flags, *command, before=os.setpgrp, **options):
        settings = {"PATH": os.environ["PATH"], "NCCLGUARD_DIR": str(tmp_path / "dossiers")}
        # Under sanitizers the reader has their runtime already, and the job needs it preloaded.
        wanted = sanitizers.for_program(command[0], settings)
        preload = ["env", f"LD_PRELOAD={SHIM} {wanted.pop('LD_PRELOAD')}"] if "LD_PRELOAD" in wanted else []
        process = subprocess.Popen(
            [READER, "run", *flags, "--", *preload, *command],
            env=wanted,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: (as_from_a_shell(), before()),
            **options,
        )
        started.append(process)
        process.first_line = process.stdout.readline()
        process.job = int(process.first_line.split()[1]) if process.first_line.startswith("pid") else None
        return process

    yield start
    for process in started:
        for group in filter(None, (process.pid, process.job)):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        with process:
            pass


def signals_listed(process):
    """The last signal goes the same way as any that is still to be passed on, so it comes after them."""
    process.send_signal(signal.SIGRTMAX)
    output = process.communicate()[0]
    assert process.returncode == 0
    return [int(number) for number in re.findall(r"got (\d+)", output)]


def to_all(process, number):
    """As a scheduler does to a job's cgroup."""
    for pid in [process.pid, *children(process.pid)]:
        os.kill(pid, number)


def to_each_that_shows_the_command(process, number):
    """As `pkill -f lists_signals.py` would."""
    everyone = [process.pid, *children(process.pid)]
    for pid in [pid for pid in everyone if b"lists_signals.py" in Path(f"/proc/{pid}/cmdline").read_bytes()]:
        os.kill(pid, number)


SENDERS = {
    "process": lambda process, number: os.kill(process.pid, number),
    "group": lambda process, number: os.killpg(process.pid, number),
    "all": to_all,
    "by name": to_each_that_shows_the_command,
    "job": lambda process, number: os.kill(process.job, number),
}
NUMBERS = [getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "ABRT", "USR1", "PIPE", "TERM", "WINCH", "RTMIN")]


@both_ways
@pytest.mark.parametrize("first", ["", "os.setpgrp()"], ids=["stays", "makes a group"])
@pytest.mark.parametrize("sender", SENDERS)
def test_each_signal_arrives_once(start, flags, sender, first):
    process = start(flags, *LISTS, first)
    for number in [*NUMBERS, signal.SIGRTMIN]:
        SENDERS[sender](process, number)
    assert sorted(signals_listed(process)) == [*NUMBERS, signal.SIGRTMIN]


def test_a_signal_to_the_process_and_then_its_group_arrives_once(start):
    """`timeout` does that, and in a single process the two usually merge."""
    process = start(["--report"], *LISTS)
    process.terminate()
    os.killpg(process.pid, signal.SIGTERM)
    assert signals_listed(process) == [signal.SIGTERM]


def test_only_the_wrapper_answers_to_its_name(start):
    process = start(["--report"], *LISTS)
    everyone = [process.pid, *children(process.pid)]
    assert [pid for pid in everyone if b"bin/ncclguard" in Path(f"/proc/{pid}/cmdline").read_bytes()] == [process.pid]
    assert children(process.pid)[-1] == process.job, "the job is what `pgrep -n` finds"
    assert [pid for pid in everyone if "ncclguard" in Path(f"/proc/{pid}/comm").read_text()] == [process.pid]


@both_ways
def test_a_signal_to_the_jobs_parent_reaches_its_caller(start, flags):
    received = []
    earlier = signal.signal(signal.SIGUSR2, lambda number, _: received.append(number))
    try:
        process = start(flags, *LISTS, "os.kill(os.getppid(), signal.SIGUSR2)")
        assert signals_listed(process) == []
        assert received == [signal.SIGUSR2]
    finally:
        signal.signal(signal.SIGUSR2, earlier)


@pytest.mark.parametrize("jobs", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_every_signalled_job_saves_its_checkpoint(start, jobs):
    saved = 0
    for batch in range(jobs // 4):
        sender = SENDERS[("group", "all", "group", "process")[batch % 4]]
        cases = [(body, number) for body in ("busy", "idle") for number in (signal.SIGTERM, signal.SIGINT)]
        processes = [start(["--report"], *SAVES, body) for body, _ in cases]
        for process, (_, number) in zip(processes, cases):
            sender(process, number)
        saved += sum(
            (process.communicate()[0], process.returncode) == ("checkpoint saved\n", 0) for process in processes
        )
    assert saved == jobs


@both_ways
def test_killing_it_kills_the_job(start, flags):
    process = start(flags, *LISTS)
    everyone = [process.pid, *children(process.pid)]
    process.kill()
    wait_until(lambda: {state(pid) for pid in everyone} == {"Z"}, "all to end")


@both_ways
@pytest.mark.parametrize("sender", ["process", "group"])
def test_sigkill_reaches_a_group_that_the_job_made_only_if_it_was_sent_to_a_group(start, flags, sender):
    process = start(flags, *LISTS, "os.setpgrp(); os.fork() or signal.pause()")
    everyone, (worker,) = [process.pid, *children(process.pid)], children(process.job)
    SENDERS[sender](process, signal.SIGKILL)
    wait_until(lambda: {state(pid) for pid in everyone if pid != worker} == {"Z"}, "all others to end")
    wait_until(lambda: (state(worker) == "Z") == (sender == "group"), "the worker's end")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.unchecked("leaks", reason="the job changes its user")
def test_killing_it_kills_a_job_that_has_changed_its_user(start):
    process = start(["--report"], *LISTS, "os.setuid(54321)")
    process.kill()
    wait_until(lambda: state(process.job) == "Z", "the job to end")


@both_ways
def test_the_jobs_reader_sees_it_close_its_output(start, flags):
    process = start(flags, *LISTS, "print('pid', os.getpid(), flush=True); os.close(1); signal.pause()")
    assert (process.stdout.read(), process.poll()) == ("", None)


@both_ways
@pytest.mark.parametrize(
    ("stop", "number", "resume"),
    [
        ("group", signal.SIGTSTP, "group"),
        ("group", signal.SIGSTOP, "process"),
        ("process", signal.SIGTSTP, "process"),
        ("process", signal.SIGSTOP, "group"),
        ("job", signal.SIGSTOP, "job"),
    ],
)
def test_it_stops_and_continues_with_the_job(start, flags, stop, number, resume):
    process = start(flags, *LISTS)
    SENDERS[stop](process, number)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == number
    wait_until(lambda: state(process.job) == "T", "the job to stop")
    os.killpg(process.pid, signal.SIGUSR1)
    SENDERS[resume](process, signal.SIGCONT)
    assert signals_listed(process) == [signal.SIGUSR1]


@contextlib.contextmanager
def on_a_terminal(start, flags, *command):
    keyboard, terminal = pty.openpty()
    take_it = lambda: (os.setsid(), fcntl.ioctl(0, termios.TIOCSCTTY, 0))  # noqa: E731
    process = start(flags, *command, before=take_it, stdin=terminal)
    os.close(terminal)
    with open(keyboard, "wb", buffering=0) as keys:
        yield process, keys


@both_ways
@pytest.mark.parametrize(("key", "number"), [(b"\x03", signal.SIGINT), (None, signal.SIGHUP)], ids=["Ctrl-C", "closed"])
def test_a_terminals_signal_arrives_once(start, flags, key, number):
    with on_a_terminal(start, flags, *LISTS) as (process, keys):
        keys.write(key) if key else keys.close()
        assert process.stdout.readline() == f"got {number}\n"
        assert signals_listed(process) == []


@both_ways
@pytest.mark.parametrize("before", [[], ["timeout", "100"]], ids=["itself", "under timeout"])
def test_a_job_that_makes_a_group_can_read_its_terminal(start, flags, before):
    code = "import os; os.getpgrp() == os.getpid() or os.setpgrp()"
    code = f"{'' if before else code}\nprint('up', flush=True); print(input())"
    with on_a_terminal(start, flags, *before, sys.executable, "-c", code) as (process, keys):
        keys.write(b"typed\n")
        assert (process.stdout.read(), process.wait()) == ("typed\n", 0)


@both_ways
def test_the_job_starts_with_its_callers_signal_settings(start, flags):
    def set_up():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR2])

    process = start(flags, "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status", before=set_up)
    blocked, ignored = (int(line.split()[1], 16) for line in (process.first_line, process.stdout.readline()))
    assert blocked == 1 << (signal.SIGUSR2 - 1)
    assert ignored & 0x10003 == 1 << (signal.SIGHUP - 1) | 1 << (signal.SIGCHLD - 1)
    assert process.wait() == 0


def test_a_report_that_cannot_be_printed_leaves_the_status(start):
    process = start(["--report"], *LISTS, "import atexit; atexit.register(os._exit, 7)")
    process.stderr.close()
    process.send_signal(signal.SIGRTMAX)
    assert process.wait() == 7
