"""Which aborts end only their thread, and how the process ends afterwards."""

import pytest

from harness.dossier import ABORTED, EXITED, Journal, only_folder, script, summary

PROGRAM = "tests/programs/watchdog_shapes.cu"
OWN_SIGSEGV = pytest.mark.unsanitized("address", "thread", reason="the sanitizer reports the SIGSEGV and exits")

pytestmark = pytest.mark.unchecked("leaks", reason="a retired thread is not unwound, so its exception is never freed")


@pytest.mark.parametrize(("shape", "threads"), [("watchdog", 1), ("unnamed_watchdog", 1), ("three_watchdogs", 3)])
def test_a_retired_thread_is_joined_and_leaves_nothing_to_the_next(run, shape, threads):
    job = run(PROGRAM, "fault", shape, 42)
    assert job.statuses == [42]
    assert f"a new thread is clean\njoined after {2 * threads} destructors" in job.stdout
    assert job.stderr.count("ended PyTorch's watchdog") == 1
    assert all(f"in group {group}" in summary(job.dossiers) for group in range(threads))


@pytest.mark.parametrize(
    "steps",
    [
        "healthy watchdog",
        "fault main_thread",
        "fault plain_abort",
        "fault abort_while_handling",
        "fault timeout",
        "fault other_text",
        "fault other_type",
        "fault monitor",
        "fault watchdog plain_abort",
    ],
)
def test_any_other_abort_kills(run, steps):
    job = run(PROGRAM, *steps.split(), 0)
    assert job.statuses == ABORTED
    assert "joined" not in job.stdout
    assert ("not rescued: " in job.stderr) == steps.startswith("fault")
    assert ("not rescued: the main thread" in job.stderr) == ("main_thread" in steps)


def test_the_monitor_follows_its_watchdog_as_the_same_incident(run):
    job = run(PROGRAM, "fault", "watchdog", "monitor", 42)
    assert job.statuses == [42]
    assert summary(job.dossiers).count("called abort()") == 1


@pytest.mark.parametrize(
    ("env", "ending", "status"),
    [
        ({}, 0, 134),
        ({}, "_exit", 134),
        ({"NCCLGUARD_GRACE": " Forever "}, 0, 0),
        ({"TORCH_NCCL_ASYNC_ERROR_HANDLING": 0}, 0, 134),
        ({"NCCLGUARD_GRACE": 3}, "stuck_exit", 42),
        ({"NCCLGUARD_ON_ABORT": "exit:9"}, 0, 9),
        pytest.param({"NCCLGUARD_GRACE": "forever"}, "stuck_exit", 42, id="forever_with_a_stuck_exit"),
    ],
)
def test_the_exit_status(run, env, ending, status):
    job = run(PROGRAM, "fault", "watchdog", ending, env=env)
    assert job.statuses == [status]
    assert Journal(only_folder(job.dossiers)).ending == (EXITED, status)


@pytest.mark.parametrize(
    "env",
    [
        {"NCCLGUARD_GRACE": 0.5},
        {"NCCLGUARD_GRACE": 0},
        {"NCCLGUARD_GRACE": 0.5, "TORCH_NCCL_ASYNC_ERROR_HANDLING": 0},
        {"NCCLGUARD_ON_ABORT": "abort", "NCCLGUARD_GRACE": "forever"},
    ],
)
def test_a_program_that_lingers_dies_by_sigabrt(run, env):
    job = run(PROGRAM, "fault", "watchdog", "linger", env=env)
    assert job.statuses == ABORTED
    assert job.report().kind == "device_fault"


@pytest.mark.parametrize(
    ("steps", "env", "status"),
    [
        ("fault abort_in_exit 42", {}, 42),
        ("fault abort_in_exit 0", {}, 134),
        pytest.param("fault segfault_in_exit 42", {}, 42, marks=OWN_SIGSEGV),
        ("fault joined_in_exit 42", {"NCCLGUARD_GRACE": 1}, 42),
    ],
)
def test_a_thread_that_crashes_during_the_exit_does_not_change_the_status(run, steps, env, status):
    job = run(PROGRAM, *steps.split(), env=env)
    assert job.statuses == [status]
    assert "the exit goes on without it" in job.stderr
    assert ("the exit handler finished" in job.stdout) == ("joined" not in steps)
    assert job.report().kind == "device_fault"


@pytest.mark.parametrize(
    ("steps", "env"),
    [
        ("healthy abort_in_exit", {}),
        ("fault abort_in_exit", {"NCCLGUARD_ON_ABORT": "abort"}),
        ("fault exit_aborts", {}),
        ("fault exit_aborts thread_exits", {}),
    ],
)
def test_any_other_crash_during_the_exit_kills(run, steps, env):
    job = run(PROGRAM, *steps.split(), 42, env=env)
    assert job.statuses == ABORTED
    assert "the exit goes on" not in job.stderr


def test_the_handler_hears_of_the_fault_and_of_one_abort(run, tmp_path):
    handler = script(tmp_path / "handler", 'echo "$NCCLGUARD_EVENT" >>events')
    job = run(PROGRAM, "fault", "three_watchdogs", "monitor", 42, env={"NCCLGUARD_HANDLER": handler})
    assert sorted((job.folder / "events").read_text().split()) == ["abort", "fault"]


def test_the_drivers_own_abort_is_told_from_a_host_crash(run):
    job = run(PROGRAM, "healthy", "driver", 0)
    assert job.statuses == ABORTED
    assert "core dump of a GPU fault" in job.stderr


@pytest.mark.slow
def test_a_rank_that_is_held_forever_says_so(launch):
    launch(PROGRAM, "fault", "watchdog", "linger", env={"NCCLGUARD_GRACE": "forever"}).wait_for("still holding")
