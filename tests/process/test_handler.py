"""The handler program, the notify signal and the C API."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import READER, ROOT, SHIM, wait_until
from harness.dossier import ABORTED, STEPS, folders, only_folder, script, state_records, summary
from harness.sites import interpreter


def has_ended(pid):
    stat = Path(f"/proc/{pid}/stat")
    return not stat.exists() or stat.read_text().rpartition(") ")[2].startswith("Z")


@pytest.mark.parametrize("steps", ["abort", "arm abort", "arm segv", "arm threads abort"])
def test_what_the_handler_is_given(run, tmp_path, steps):
    probe = """
        ls "$1" >files
        echo "$$ $(cut -d' ' -f6 /proc/self/stat)" >session
        grep SigBlk /proc/self/status >blocked
        echo "$# $1 $NCCLGUARD_EVENT $LD_PRELOAD" >>calls
        echo to-stdout"""
    handler = script(tmp_path / "a handler; with $(spaces)", probe)
    job = run(STEPS, *steps.split(), env={"NCCLGUARD_HANDLER": handler, "LD_PRELOAD": f"{SHIM} libm.so.6"})
    seen = {name: (job.folder / name).read_text().split() for name in ("files", "session", "blocked", "calls")}
    assert seen["calls"] == ["1", str(only_folder(job.dossiers)), "abort", "libm.so.6"]
    assert seen["files"] == ["journal", "state.json", "summary.txt"]
    assert seen["session"][0] == seen["session"][1]
    assert int(seen["blocked"][1], 16) == 0
    assert "to-stdout" in job.stderr
    assert "to-stdout" not in job.stdout


def test_death_waits_for_the_handler(run, tmp_path):
    job = run(STEPS, "arm", "abort", env={"NCCLGUARD_HANDLER": script(tmp_path / "slow", "sleep 1; touch done")})
    assert job.statuses == ABORTED
    assert (job.folder / "done").exists()


def test_a_handler_that_hangs_is_killed_with_its_children(run, tmp_path):
    handler = script(tmp_path / "stuck", "trap '' TERM; sleep 1000 & echo $! >child; wait")
    job = run(STEPS, "arm", "abort", env={"NCCLGUARD_HANDLER": handler, "NCCLGUARD_HANDLER_TIMEOUT": 2})
    assert job.statuses == ABORTED
    assert job.stderr.count("NCCLGUARD_HANDLER_TIMEOUT") == 1
    child = int((job.folder / "child").read_text())
    wait_until(lambda: has_ended(child), "the handler's child to end")


@pytest.mark.parametrize("kind", ["missing", "crashing", "not_a_program"])
def test_a_broken_handler_costs_no_time(run, tmp_path, kind):
    script(tmp_path / "crashing", "kill -SEGV $$")
    script(tmp_path / "not_a_program", "").write_text("touch ran-in-a-shell")
    job = run(STEPS, "arm", "abort", env={"NCCLGUARD_HANDLER": tmp_path / kind, "NCCLGUARD_HANDLER_TIMEOUT": 3600})
    assert job.statuses == ABORTED
    assert ("cannot start the handler" in job.stderr) == (kind != "crashing")
    assert not (job.folder / "ran-in-a-shell").exists()


def test_the_job_does_not_see_the_handler_as_a_child(run):
    job = run(STEPS, f"handle={signal.SIGCHLD.value}", "arm", "abort", env={"NCCLGUARD_HANDLER": "ls"})
    assert "summary.txt" in job.stderr
    assert "handled" not in job.stdout


@pytest.mark.parametrize(
    ("event", "command", "env"),
    [
        ("nccl_error", ["examples/healthy.cu"], {"CUDASIM_INJECT": "call=ncclAllReduce,nth=1,code=3"}),
        ("stall", ["examples/healthy.cu"], {"CUDASIM_INJECT": "call=ncclAllReduce,code=hang", "NCCLGUARD_STALL": 1}),
        ("breach", ["examples/buffer_corruption.cu"], {}),
    ],
)
def test_the_handler_is_told_of_an_incident_that_is_no_death(launch, tmp_path, event, command, env):
    handler = script(tmp_path / "handler", 'echo "handling $NCCLGUARD_EVENT."')
    job = launch(*command, env={**env, "NCCLGUARD_HANDLER": handler})
    job.wait_for("handling ")
    assert f"handling {event}." in job.stderr


@pytest.mark.parametrize("name", ["usr1", "term"])
@pytest.mark.parametrize("caught", [True, False])
def test_the_notify_signal_never_changes_a_death(run, caught, name):
    steps = [f"handle={getattr(signal, 'SIG' + name.upper()).value}", "abort_waits_until_handled"] if caught else []
    job = run(STEPS, *steps, "arm", "thread", "abort", env={"NCCLGUARD_NOTIFY": name})
    assert job.statuses == ABORTED
    assert job.stdout.count("handled") == caught


@pytest.mark.parametrize("steps", ["callback arm segv", "arm callback abort", "callback abort"])
def test_the_callback_runs_before_the_death(run, steps):
    job = run(STEPS, *steps.split())
    assert job.stdout.count("callback abort after the summary with its argument") == 1


def test_a_callback_that_hangs_costs_the_time_out(run):
    assert run(STEPS, "arm", "stuck_callback", "abort", env={"NCCLGUARD_HANDLER_TIMEOUT": 1}).statuses == ABORTED


@pytest.mark.parametrize("version", [None, "3.15", "3.13t", "3.14t", "3.15t"])
def test_a_python_callback_is_not_called_once_the_interpreter_is_gone(run, version):
    code = """if True:
        import ctypes
        process = ctypes.CDLL(None)
        callback = ctypes.CFUNCTYPE(None)(print)
        process.ncclguard_set_callback(callback, None)
        process.ncclguard_write_dossier()
        process.on_exit(process.abort, None)"""
    job = run(interpreter(version) if version else sys.executable, "-c", code)
    assert job.statuses == ABORTED
    assert "SIGSEGV" not in job.stderr + summary(job.dossiers)


def test_annotations_keep_their_newest_value(run):
    job = run(STEPS, "annotate=step:1", "annotate=shard:a", "arm", "annotate=step:2", "abort")
    assert "  step = 2\n  shard = a\n" in summary(job.dossiers)
    assert [row[1:] for row in state_records(job.stderr)[0]["annotations"]] == [["step", "2"], ["shard", "a"]]


def test_annotations_past_the_limits_are_refused(run):
    keys = ["", "k" * 33, *(f"key{number}" for number in range(65)), "key0"]
    job = run(STEPS, *(f"annotate={key}:value" for key in keys))
    assert [int(word) for word in job.stdout.split()[1::2]] == [-1, -1, *[0] * 64, -1, 0]
    assert folders(job.dossiers) == []


@pytest.mark.parametrize("options", [{"shim": False}, {"env": {"NCCLGUARD_DISABLE": 1}}])
def test_a_program_that_uses_the_api_runs_without_the_shim(run, options):
    job = run(STEPS, "annotate=step:1", "callback", "arm", **options)
    assert (job.statuses, job.stderr, folders(job.dossiers)) == ([0], "", [])
    assert "folder none" in job.stdout


def test_the_header_is_plain_c(run):
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-xc"]
    job = run(os.environ.get("CC", "cc"), *flags, ROOT / "include/ncclguard/ncclguard.h", shim=False)
    assert (job.statuses, job.stderr) == ([0], "")


@pytest.mark.parametrize("shim", [True, False])
def test_the_python_example(run, shim):
    job = run(sys.executable, ROOT / "examples/handlers/last_chance.py", shim=shim)
    assert job.statuses == ABORTED
    assert ("saving step 2 after abort" in job.stdout) == shim
    assert not shim or "step = 2" in summary(job.dossiers)


def test_the_example_handler_copies_the_dossier_away(run, tmp_path):
    env = {"NCCLGUARD_HANDLER": ROOT / "examples/handlers/copy-dossier", "DOSSIER_ARCHIVE": tmp_path / "archive"}
    job = run(STEPS, "arm", "abort", env=env)
    assert summary(tmp_path / "archive") == summary(job.dossiers)
    job.dossiers = tmp_path / "archive"
    assert job.report().kind == "host_crash"


@pytest.mark.parametrize(
    ("code", "node", "drained"), [(214, "gpu2.example", ["gpu2"]), (214, "other", []), (700, "gpu2", [])]
)
def test_the_epilog_drains_only_a_node_of_the_job_with_proved_bad_hardware(run, tmp_path, code, node, drained):
    env = {"NCCLGUARD_NODE": node, "SLURM_JOB_ID": 88, "CUDASIM_INJECT": f"kernel=,nth=1,code={code}"}
    job = run("examples/healthy.cu", env=env)
    script(tmp_path / "scontrol", 'if [ "$1" = show ]; then echo gpu1 gpu2; else echo "$2" >&2; fi')
    path = os.pathsep.join([str(tmp_path), str(READER.parent), os.environ["PATH"]])
    env = {"PATH": path, "DOSSIER_ROOT": job.dossiers, "SLURM_JOB_ID": 88, "SLURM_JOB_NODELIST": "gpu[1-2]"}
    epilog = run(ROOT / "examples/handlers/slurm-epilog", shim=False, env=env)
    assert (epilog.statuses, epilog.stderr.split()) == ([0], [f"NodeName={name}" for name in drained])
