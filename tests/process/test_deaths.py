"""Every death leaves a dossier and the status that it would have had."""

import signal
import sys

import pytest

from harness import marked, read_report
from harness.dossier import EXITED, SIGNALED, STEPS, Journal, folders, only_folder, state_records, summary

ABRT, SEGV = signal.SIGABRT, signal.SIGSEGV

# The steps, the signal that they end in, and what the summary says.
CAUSES = {
    "abort": (ABRT, "called abort()"),
    "throw=no_vocabulary": (ABRT, "uncaught std::runtime_error"),
    "throw_derived": (ABRT, "message: shard 7 is missing"),
    "throw_int": (ABRT, "called abort() over an uncaught"),
    "rethrow=stored_earlier": (ABRT, "message: stored_earlier"),
    "assert": (ABRT, "the batch is empty"),
    "corrupt_heap": (ABRT, "double free or corruption"),
    "abort_in_malloc": (ABRT, "called abort()"),
    "hold_loader_lock rethrow=loader_is_locked": (ABRT, "message: loader_is_locked"),
    "hold_loader_lock segv": (SEGV, "SIGSEGV"),
    "segv": (SEGV, "SIGSEGV at address 0x8"),
    "wild_call": (SEGV, "SIGSEGV at address 0x8"),
    "bus": (signal.SIGBUS, "SIGBUS"),
    "overflow": (SEGV, "SIGSEGV"),
    f"raise={signal.SIGILL.value}": (signal.SIGILL, "SIGILL"),
    "fault_in_dumper": (ABRT, "uncaught deaths::Treacherous"),
    "abort_in_dumper": (ABRT, "uncaught deaths::Treacherous"),
}
OWN_HEAP = pytest.mark.unsanitized("address", "thread", reason="needs the C library's heap, which a sanitizer replaces")
OWN_HANDLERS = pytest.mark.unsanitized("thread", reason="ThreadSanitizer needs a signal handler to return")
SMALL_STACK = pytest.mark.unsanitized("address", reason="AddressSanitizer's larger frames overflow a small stack")
MARKS = {
    "corrupt_heap": OWN_HEAP,
    "abort_in_malloc": OWN_HEAP,
    "hold_loader_lock": pytest.mark.unsanitized("thread", reason="ThreadSanitizer's dlopen takes the loader's lock"),
    "handler_ends_thread": OWN_HANDLERS,
    "handler_jumps": OWN_HANDLERS,
}


def cases(all_steps):
    return [pytest.param(steps, marks=MARKS.get(steps.split()[0], ())) for steps in all_steps]


@pytest.mark.parametrize("policy", ["grace", "abort", "exit:77"])
@pytest.mark.parametrize("thread", ["main", "thread", "threads"])
@pytest.mark.parametrize("cause", cases(CAUSES))
def test_each_cause_on_each_thread_under_each_policy(run, cause, thread, policy):
    number, words = CAUSES[cause]
    *before, last = cause.split()
    job = run(STEPS, *before, *([] if thread == "main" else [thread]), "arm", last, env={"NCCLGUARD_ON_ABORT": policy})
    exits = policy == "exit:77" and number == ABRT
    assert job.statuses == [77 if exits else -number]
    assert Journal(only_folder(job.dossiers)).ending == ((EXITED, 77) if exits else (SIGNALED, number))
    assert words in summary(job.dossiers)
    assert state_records(job.stderr)[0]["incidents"]


@pytest.mark.parametrize("cause", cases(cause for cause in CAUSES if "dumper" not in cause))
def test_those_are_the_statuses_without_the_shim(run, cause):
    assert run(STEPS, *cause.split(), shim=False).statuses == [-CAUSES[cause][0]]


def test_a_hang_inside_the_dumper_is_given_up(run):
    job = run(STEPS, "arm", "hang_in_dumper")
    assert job.statuses == [-ABRT]
    assert "uncaught deaths::Treacherous" in summary(job.dossiers)


def test_a_fault_inside_the_dumper_is_given_up_where_the_program_removed_the_shims_handlers(run):
    job = run(STEPS, "arm", "handler_none", "fault_in_dumper")
    assert job.statuses == [-ABRT]
    assert "uncaught deaths::Treacherous" in summary(job.dossiers)


@pytest.mark.parametrize(
    ("step", "number"),
    [("fault_on_network_write", ABRT), pytest.param("freeze_on_network_write", signal.SIGKILL, marks=pytest.mark.slow)],
)
def test_a_report_that_cannot_be_finished_still_ends_the_process(run, tmp_path, step, number):
    env = {"NCCLGUARD_DIR": tmp_path / "network", "NCCLGUARD_LOCAL_DIR": tmp_path / "local"}
    job = run(STEPS, step, "abort", env={**env, "NCCLGUARD_HANDLER_TIMEOUT": 1})
    assert job.statuses == [-number]
    assert "called abort()" in summary(tmp_path / "local")


@pytest.mark.parametrize(
    ("cause", "source"),
    [("abort", STEPS), ("segv", "tests/programs/host_deaths.h"), ("assert", "tests/programs/host_deaths.h")],
)
def test_the_reader_names_the_line(run, cause, source):
    report = run(STEPS, "arm", cause).report()
    assert (report.kind, report.line) == ("host_crash", marked(source, cause))


@pytest.mark.parametrize(
    "cause", cases(["abort", "throw=x", "abort_in_malloc", "hold_loader_lock abort", "threads abort"])
)
def test_an_abort_arms_a_process_that_never_used_a_gpu(run, cause):
    job = run(STEPS, *cause.split())
    assert job.statuses == [-ABRT]
    assert job.report().kind == "host_crash"
    assert (only_folder(job.dossiers) / "journal").stat().st_size < 100_000


def test_other_crashes_of_such_a_process_leave_nothing(run):
    job = run(STEPS, "segv")
    assert (job.statuses, job.stderr, folders(job.dossiers)) == ([-SEGV], "", [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, SEGV, ABRT])
def test_a_signal_from_outside(launch, number):
    job = launch(STEPS, "arm", "gate=never", env={"NCCLGUARD_ON_ABORT": "exit:77"})
    job.reach_gate("never")
    job.ranks[0].signal(number)
    assert job.wait().statuses == [-number]
    journal = Journal(only_folder(job.dossiers))
    assert journal.ending == ((0, 0) if number == signal.SIGKILL else (SIGNALED, number))
    assert journal.incidents == (number in (SEGV, ABRT))


@pytest.mark.parametrize(
    ("handler", "cause", "status"),
    [
        ("handler_returns", "abort", -ABRT),
        ("handler_returns", "assert", -ABRT),
        ("handler_once", "segv", -SEGV),
        ("handler_once", "wild_call", -SEGV),
        ("handler_raises", "segv", -SEGV),
        ("handler_raises", "wild_call", -SEGV),
        ("handler_raises", "assert", -ABRT),
        ("handler_raises_at_once", "segv", -SEGV),
        ("handler_exits", "segv", 9),
        ("handler_exits", "abort", 9),
    ],
)
def test_an_earlier_handler_still_runs_once(run, handler, cause, status):
    job = run(STEPS, handler, "arm", cause)
    assert (job.statuses, job.stdout.count("handled")) == ([status], 1)
    assert Journal(only_folder(job.dossiers)).incidents == 1


@pytest.mark.parametrize("cause", ["segv", "wild_call"])
def test_a_later_handler_that_does_not_chain_still_leaves_a_dossier(run, cause):
    job = run(STEPS, "arm", "handler_raises", cause)
    assert job.statuses == [-SEGV]
    assert "SIGSEGV" in summary(job.dossiers)


@pytest.mark.parametrize(
    "steps",
    cases(
        [
            "handler_repairs arm fault_in_good_health",
            "handler_ends_thread arm thread segv",
            f"handler_ends_thread arm thread raise={ABRT.value}",
            "handler_jumps arm jump_out_of_faults",
            f"handler_returns arm raise={ABRT.value}",
            f"handler_returns arm pthread_kill={ABRT.value}",
            f"handle={signal.SIGTERM.value} arm raise={signal.SIGTERM.value}",
        ]
    ),
)
def test_a_signal_that_the_program_survives_is_no_incident(run, steps):
    job = run(STEPS, *steps.split())
    assert (job.statuses, job.stderr) == ([0], "")
    journal = Journal(only_folder(job.dossiers))
    assert (journal.ending, journal.incidents) == ((EXITED, 0), 0)


@pytest.mark.parametrize("steps", ["{} arm", "arm {}"])
@pytest.mark.parametrize("install", ["handle", "handle_with_signal"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_caught_sigterm_is_recorded_and_other_signals_are_not(run, steps, install, number):
    job = run(STEPS, *steps.format(f"{install}={number.value}").split(), f"raise={number.value}")
    assert (job.statuses, job.stdout.count("handled"), job.stderr) == ([0], 1, "")
    assert Journal(only_folder(job.dossiers)).caught_sigterm == (number == signal.SIGTERM)


@pytest.mark.parametrize("steps", ["swap_handlers", "arm swap_handlers", "arm fork=swap_handlers"])
def test_the_program_finds_its_sigterm_handlers_as_it_installed_them(run, steps):
    job = run(STEPS, *steps.split())
    assert job.statuses == [0]
    assert [line for line in job.stdout.splitlines() if line.isdigit()] == [str(left) for left in range(40, 0, -1)]
    assert "changed" not in job.stdout


@pytest.mark.parametrize("spoil", ["break_stderr", "fill_stderr", "close_all"])
def test_spoilt_descriptors_change_nothing(run, spoil):
    job = run(STEPS, "arm", spoil, "segv")
    assert job.statuses == [-SEGV]
    assert "SIGSEGV" in summary(job.dossiers)


ARM = "import ctypes, faulthandler, os, signal; arm = ctypes.CDLL(None).ncclguard_write_dossier\n"


@SMALL_STACK
@pytest.mark.parametrize("order", ["faulthandler.enable(); arm()", "arm(); faulthandler.enable()"])
def test_faulthandler_in_either_order(run, order):
    job = run(sys.executable, "-c", f"{ARM}{order}; ctypes.string_at(8)")
    assert job.statuses == [-SEGV]
    assert job.stderr.count("Fatal Python error: Segmentation fault") == 1
    assert Journal(only_folder(job.dossiers)).incidents == 1


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_python_saves_and_restores_a_handler_and_then_dies_of_the_signal(run, name):
    code = f"arm(); s = signal.{name}; signal.signal(s, signal.signal(s, print)); os.kill(os.getpid(), s); input()"
    job = run(sys.executable, "-c", ARM + "signal.signal(signal.SIGINT, signal.default_int_handler)\n" + code)
    number = getattr(signal, name)
    assert job.statuses == [-number]
    assert Journal(only_folder(job.dossiers)).ending == (SIGNALED, number)


@SMALL_STACK
@pytest.mark.parametrize("shim", [True, False])
def test_an_abort_whose_handler_has_a_small_stack(run, shim):
    env = {"LD_BIND_NOW": 1}
    assert run(STEPS, "handler_on_small_stack", "arm", "abort", shim=shim, env=env).statuses == [-ABRT]


def test_another_threads_exit_does_not_overtake_sigterm(run, tmp_path):
    env = {"NCCLGUARD_DIR": tmp_path / "network", "NCCLGUARD_LOCAL_DIR": tmp_path / "local"}
    job = run(STEPS, "arm", "exit_on_network_write", f"raise={signal.SIGTERM.value}", env=env)
    assert job.statuses == [-signal.SIGTERM]


def test_the_jobs_text_stays_text(run):
    text = b'\x1b[2J<b>"\\\xff\xc2\x9b\xe2\x80\xae caf\xc3\xa9'.decode(errors="surrogateescape")
    job = run(STEPS, "arm", "thread", f"throw={text}")
    assert r'\x1b[2J<b>"\\xff\xc2\x9b\xe2\x80\xae café' in summary(job.dossiers)
    assert '\x1b[2J<b>"\\\ufffd\x9b\u202e café' in state_records(job.stderr)[0]["texts"]
    assert not any("\x1b" in line for line in job.stderr.split("\n") if line.startswith("ncclguard"))


@pytest.mark.parametrize("command", [["examples/device_fault.cu"], [STEPS, "arm", "segv"]])
def test_the_log_alone_gives_a_native_program_the_same_line(run, command):
    job = run(*command)
    from_log = read_report(job.folder / "rank0.err")
    assert from_log.line is not None
    assert (from_log.kind, from_log.line) == (job.report().kind, job.report().line)


@SMALL_STACK
@pytest.mark.parametrize("before", [[], ["arm"]])
def test_an_abort_on_the_smallest_stack(run, before):
    job = run(STEPS, *before, "abort_on_smallest_stack")
    assert job.statuses == [-ABRT]
    assert "called abort()" in summary(job.dossiers)
