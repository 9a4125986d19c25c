"""Sanitizers, valgrind and runtimes with fault handlers of their own work as they do without the shim."""

import re
import shutil
import signal
import subprocess

import pytest

from harness import BUILD, ROOT, SHIM
from harness.compare import run_beside_plain
from harness.dossier import STEPS, Journal, folders, only_folder
from harness.programs import SOURCES

pytestmark = pytest.mark.unsanitized("address", "thread", reason="a sanitized shim cannot share a process with these")
INCLUDE = f"-I{ROOT / 'include'}"


def needs(command):
    return pytest.mark.skipif(shutil.which(command) is None, reason=f"needs {command}")


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["-DOWN_OPTIONS"], 23)], ids=["default", "own options"])
def test_address_sanitizer_starts_and_finds_errors(launch, run, build, flags, status):
    program = build("sanitized.c", "sanitized", "-fsanitize=address", INCLUDE, *flags)
    assert len(folders(run_beside_plain(launch, program).dossiers)) == 1
    job = run(program, "overrun")
    assert job.statuses == [status]
    assert "AddressSanitizer: heap-buffer-overflow" in job.stderr
    report = job.report()
    assert (report.kind, "heap-buffer-overflow" in report.text, "killed" in report.text) == ("host_crash", True, False)


def test_address_sanitizer_finishes_its_report_while_a_plugin_loads(run, build):
    plugin = build("faulty_plugin.c", "plugin.so", "-fsanitize=address")
    job = run(build("faulty_plugin.c", "loader", "-DLOADER", "-fsanitize=address"), plugin, timeout=30)
    assert (job.statuses, job.stderr.count("SUMMARY: ")) == ([1], 1)


def test_address_sanitizer_finds_no_leak_in_a_worker_that_was_forked_after_arming(run):
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    job = run(STEPS, "arm", "fork=arm", env={"LD_PRELOAD": f"{SHIM} {runtime}"})
    assert (job.statuses, "child 0" in job.stdout, len(folders(job.dossiers))) == ([0], True, 2)


# Clang links the runtime into the program and exports its names, as these flags make GCC do.
@pytest.mark.parametrize("flags", [[], ["-static-libtsan", "-rdynamic"]], ids=["after the shim", "before the shim"])
def test_thread_sanitizer_finds_the_programs_races_and_no_others(run, build, flags):
    runtime = [f"-L{BUILD / 'sim/lib'}", "-l:libcudart.so.13", f"-Wl,-rpath-link,{BUILD / 'sim/lib'}"]
    program = build("threads_use_gpu.c", "threads", "-fsanitize=thread", INCLUDE, *runtime, *flags)
    # GCC 12's runtime fails on kernels that randomise more address bits.
    job = run("setarch", "-R", program)
    assert (job.statuses, job.stderr, len(folders(job.dossiers))) == ([0], "", 1)
    job = run("setarch", "-R", program, "race")
    assert (job.statuses, job.stderr.count("WARNING: ThreadSanitizer"), "g_rounds" in job.stderr) == ([66], 1, True)


@needs("rustc")
def test_rust_reports_its_stack_overflow(run, tmp_path):
    subprocess.run(["rustc", SOURCES / "overflow.rs", "-o", tmp_path / "overflow"], check=True)
    for where in [], ["thread"]:
        job = run(tmp_path / "overflow", *where)
        assert (job.statuses, "has overflowed its stack" in job.stderr) == ([-signal.SIGABRT], True)
        assert job.report().kind == "host_crash"


@needs("javac")
def test_a_jvm_takes_its_faults_in_good_health(launch, build, tmp_path):
    agent = build("arming_agent.c", "agent.so", INCLUDE)
    subprocess.run(["javac", SOURCES / "NullChecks.java", "-d", tmp_path], check=True)
    job = run_beside_plain(
        launch, "java", f"-agentpath:{agent}", "-Xcheck:jni", "-Xbatch", "-cp", tmp_path, "NullChecks"
    )
    assert (job.stdout, job.stderr, Journal(only_folder(job.dossiers)).incidents) == ("4\n", "", 0)


# With larger frames allowed, it takes a switch between the simulator's fibers for a frame, and spoils other memory.
VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--num-callers=30", "--max-stackframe=100000"]
HOST_STEPS = BUILD / "sim" / STEPS.removesuffix(".cpp")


def test_valgrind_finds_nothing_in_a_clean_program(run):
    job = run(*VALGRIND, "--error-exitcode=9", HOST_STEPS, "arm", "fork=arm", "thread", "arm")
    assert (job.statuses, job.stderr, len(folders(job.dossiers))) == ([0], "", 2)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ([BUILD / "sim/tests/programs/launch_paths"], 0),
        ([BUILD / "sim/examples/healthy"], 0),
        ([HOST_STEPS, "arm", "segv"], -11),
    ],
    ids=["launches", "collectives", "crash"],
)
def test_valgrind_blames_nothing_on_the_shim(run, command, status):
    """It does not follow the simulator's fibers, so errors there are left out."""
    job = run(*VALGRIND, *command)
    assert (job.statuses, len(folders(job.dossiers))) == ([status], 1)
    errors = re.split(r"^==\d+== $", job.stderr, flags=re.MULTILINE)
    assert [
        error for error in errors if "ncclguard::" in error and "sim::" not in error and "terminating" not in error
    ] == []
