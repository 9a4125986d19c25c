"""The file in which a failing rank tells torchrun its cause."""

import json
import os
import signal
import time

import pytest

from harness import marked
from harness.backend import SHIM
from harness.dossier import ABORTED, STEPS, warnings

VARIABLE = "TORCHELASTIC_ERROR_FILE"
ENV = {VARIABLE: "error.json"}
RANK = "tests/process/sources/fails_as_a_rank.py"
RAISES = "tests/process/sources/raises.py"
SHAPES = "tests/programs/watchdog_shapes.cu"
LOST_PEER = "[gloo/transport/tcp/pair.cc:534] Connection closed by peer"
DOUBT = "this may only follow from the failure of another rank"

pytestmark = pytest.mark.unchecked("leaks", reason="a retired thread is not unwound, so its exception is never freed")


def files(job):
    return sorted(path.name for path in job.folder.glob("error.json*"))


def message(job):
    assert files(job) == ["error.json"]
    return json.loads((job.folder / "error.json").read_text("ascii"))["message"]


def told(job):
    return message(job)["extraInfo"]["py_callstack"]


def timestamp(job):
    return int(message(job)["extraInfo"]["timestamp"])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([STEPS, "arm", "segv"], "SIGSEGV at address 0x8"),
        ([STEPS, "throw=no_vocabulary"], "message: no_vocabulary"),
        ([STEPS, "arm", "threads", "abort"], "called abort()"),
        ([RAISES, "train"], f"{marked(RAISES, 'raise')} in load"),
        ([RAISES, "exits_at_once"], "Python raised ValueError"),
        (["examples/device_fault.cu"], "first unfinished: "),
    ],
)
def test_the_file_holds_what_the_shim_printed(run, command, words):
    job = run(*command, env=ENV)
    assert job.statuses == run(*command, shim=False).statuses
    assert words in told(job) and DOUBT not in told(job)
    lines = told(job).splitlines()
    assert warnings(job.stderr)[0].startswith(lines[0].partition(", noticed by")[0])
    assert "for a verdict: ncclguard report " in lines[-1] and lines[-1] in warnings(job.stderr)


@pytest.mark.parametrize(
    ("example", "words"),
    [("out_of_memory", "out of memory"), ("device_fault", "assert: ")],
)
def test_the_examples(launch, example, words):
    job = launch(f"examples/{example}.py", ranks=2, rank_env={1: ENV})
    job.wait_until(lambda: job.statuses[1] is not None, "the end of rank 1")
    assert words in told(job) and DOUBT not in told(job)


def test_a_cause_is_dated_before_any_rank_that_notices_it(launch):
    job = launch(SHAPES, "fault", "linger", env=ENV)
    job.wait_for("synchronised")
    noticed = int(time.time())
    job.wait_until(lambda: files(job), "the file of a rank that lives on")
    job.ranks[0].signal(signal.SIGKILL)
    assert "illegal address" in told(job.wait())
    assert timestamp(job) < noticed


def test_a_rank_that_is_stopped_in_its_grace_period_tells_its_fault(launch):
    job = launch(SHAPES, "fault", "watchdog", "linger", env=ENV)
    job.wait_for("joined after")
    job.ranks[0].signal(signal.SIGTERM)
    assert job.wait().statuses == [-signal.SIGTERM]
    assert "illegal address" in told(job) and "abort()" not in told(job)


def test_any_bytes_stay_text_and_secrets_stay_masked(run):
    text = os.fsdecode('"größe" \\ 😀 \x1b[2J hunter2secret '.encode() + b"\xff\xc3 " + "é".encode() * 3000)
    job = run(STEPS, "arm", f"throw={text}", env={**ENV, "HF_TOKEN": "hunter2secret"})
    assert '"größe" \\ 😀 \\x1b[2J ' in told(job) and "\\xff\\xc3 éé" in told(job)
    assert "hunter2secret" not in told(job)


@pytest.mark.parametrize(
    "command",
    [
        [RANK, "says", LOST_PEER],
        [RANK, "wraps", LOST_PEER],
        [RANK, "says", "DistStoreError: Timed out after 601 seconds waiting for clients"],
        [SHAPES, "healthy", "timeout", 0],
        [SHAPES, "healthy", "monitor", 0],
        [STEPS, "arm", f"raise={signal.SIGTERM.value}"],
        [STEPS, "arm", "exit=3"],
    ],
)
def test_a_victim_or_a_rank_without_a_known_cause_writes_nothing(run, command):
    job = run(*command, env=ENV)
    assert job.statuses != [0] and files(job) == []


def test_an_nccl_error_is_told_by_the_rank_that_met_it_alone(run):
    job = run("examples/nccl_error.py", ranks=2, rank_env={0: ENV, 1: {VARIABLE: "error.json.of_the_peer"}})
    assert "no socket interface found" in told(job) and DOUBT not in told(job)


def test_the_peer_of_a_killed_rank_writes_nothing(run):
    job = run(RANK, "loses_its_peer", ranks=2, env=ENV)
    assert job.statuses == [-signal.SIGABRT, -signal.SIGKILL]
    assert "NCCL error 6" in job.stderr and files(job) == []


def test_a_crash_that_follows_the_request_to_end_is_no_cause(launch):
    job = launch(RANK, "is_stopped", env=ENV)
    job.reach_gate("stop")
    job.ranks[0].signal(signal.SIGTERM)
    assert job.wait().statuses == ABORTED and files(job) == []


def test_a_failure_that_may_be_a_peers_says_so_and_is_not_dated_early(run):
    started = int(time.time())
    job = run(RANK, "says", "Connection reset by peer", env=ENV)
    assert DOUBT in told(job) and timestamp(job) >= started


@pytest.mark.unsanitized("thread", reason="ThreadSanitizer needs a signal handler to return")
@pytest.mark.parametrize("ending", ["exit=0", "_exit=0", "exec=true"])
def test_a_clean_end_takes_the_file_back(launch, ending):
    job = launch(STEPS, "arm", "outlive_abort", "gate=end", ending, env=ENV)
    job.reach_gate("end")
    assert "called abort()" in told(job)
    job.open_gate("end")
    assert job.wait().statuses == [0] and files(job) == []


def test_an_error_that_was_worked_past_is_not_the_cause(launch):
    job = launch("tests/programs/collectives_errors.cu", "recover", ranks=2, rank_env={1: ENV})
    job.wait_until(lambda: job.statuses[1] is not None, "the end of rank 1")
    assert "device-side assert" in told(job) and "NCCL error" not in told(job)


@pytest.mark.unsanitized("thread", reason="ThreadSanitizer needs a signal handler to return")
@pytest.mark.parametrize(
    "steps", ["gate=write abort", "outlive_abort gate=write exit=0", "outlive_abort gate=write segv"]
)
def test_the_programs_own_file_stays(launch, steps):
    job = launch(STEPS, "arm", *steps.split(), env=ENV)
    job.reach_gate("write")
    (job.folder / "error.json").write_text('{"message": "its own"}')
    job.open_gate("write")
    assert message(job.wait()) == "its own"


@pytest.mark.parametrize(
    "path", ["", "/dev/null", "absent/error.json", ".", "fifo", "x" * 5000], ids=lambda it: it[:20]
)
def test_a_path_that_takes_no_file_changes_nothing(launch, path):
    job = launch(STEPS, "arm", "gate=die", "abort", env={VARIABLE: path})
    job.reach_gate("die")
    os.mkfifo(job.folder / "fifo")
    job.open_gate("die")
    assert job.wait().statuses == ABORTED
    assert sorted(os.listdir(job.folder)) == ["die", "fifo", "rank0.err", "rank0.out", "state"]
    assert (job.folder / "fifo").is_fifo()


@pytest.mark.unsanitized("address", "thread", reason="a sanitizer has its own fstatat")
@pytest.mark.parametrize(("path", "expected"), [("error.json", ["error.json"]), ("./silent/../error.json", [])])
def test_on_a_file_server(run, build, path, expected):
    job = run(
        STEPS, "arm", "abort", env={VARIABLE: path, "LD_PRELOAD": f"{SHIM}:{build('file_server.c', 'server.so')}"}
    )
    assert job.statuses == ABORTED and files(job) == expected
    assert not expected or "called abort()" in told(job)


@pytest.mark.parametrize(
    "case",
    [
        "loader_crashes fork",
        "loader_crashes spawn",
        "helper_crashes same",
        "helper_crashes new",
        "launches fork loader_crashes fork",
        "launches spawn loader_crashes fork",
        "launches spawn helper_crashes same",
    ],
)
def test_only_the_rank_itself_writes(run, case):
    job = run(RANK, *case.split(), env={} if case.startswith("launches") else ENV)
    assert "called abort()" in job.stderr and files(job) == []


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_that_runs_a_function_sets_the_variable_late(run, method):
    assert "called abort()" in told(run(RANK, "launches", method, "crash", env={VARIABLE: "the_agents.json"}))


def test_behind_a_wrapper_the_last_failure_is_told(run, backend):
    script = '"$0" arm throw=first; timeout 60 "$0" arm throw=second; "$0" arm; exit 1'
    assert "message: second" in told(run("sh", "-c", script, *backend.command(STEPS), env=ENV))
