"""Python call sites against each real interpreter, which is asked for its own view of every stack."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, marked
from harness.sites import PROBE, Frame, interpreter, is_usable, launches

JOB = "tests/callsite/python_job.py"
FREE_THREADED = ["3.13t", "3.14t", "3.15t"]
VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15", *FREE_THREADED]
each_version = pytest.mark.parametrize("version", VERSIONS)
each_free_threaded = pytest.mark.parametrize("version", FREE_THREADED)
RACES_IN_PYTHON = pytest.mark.unsanitized("thread", reason="ThreadSanitizer cannot see a free-threaded Python's locks")
each_version_with_threads = pytest.mark.parametrize(
    "version",
    [pytest.param(version, marks=RACES_IN_PYTHON if version in FREE_THREADED else ()) for version in VERSIONS],
)
# In a free-threaded build, only the main thread runs the bytecode that is inside the code object.
VERSIONS_AND_THREADS = [*((version, "") for version in VERSIONS), *((version, "thread:") for version in FREE_THREADED)]
each_version_and_thread = pytest.mark.parametrize(("version", "where"), VERSIONS_AND_THREADS)


@pytest.fixture
def play(run):
    def play_case(python, case, *arguments, quiet=True):
        job = run(python, ROOT / JOB, PROBE, case, *arguments, shim=False, env={"PYTHONPATH": None, "PYTHONUTF8": 1})
        assert job.statuses == [-signal.SIGKILL]
        assert not quiet or job.stderr == ""
        return job

    return play_case


def line(marker):
    return marked(JOB, marker).number


def assert_as_python_saw(sites, at_least):
    assert len(sites) >= at_least
    for site in sites:
        assert site.frames == [Frame(*frame) for frame in json.loads(site.name)]
        assert site.note == ""


@each_version_and_thread
def test_every_frame_is_as_python_sees_it(play, version, where):
    assert_as_python_saw(launches(play(interpreter(version), f"{where}shapes")), 900)


def test_an_interpreter_linked_statically(play):
    python = Path("/usr/bin/python3")
    if not python.exists() or b"libpython" in subprocess.run(["ldd", python], capture_output=True).stdout:
        pytest.skip("the system's Python is not such a one")
    if not is_usable(python):
        pytest.skip("the system's Python is for another processor")
    assert_as_python_saw(launches(play(python, "shapes")), 900)


@each_version_and_thread
def test_code_at_a_reused_address_gets_its_own_line(play, version, where):
    assert_as_python_saw(launches(play(interpreter(version), f"{where}reused_addresses")), 2000)


@RACES_IN_PYTHON
@each_free_threaded
def test_a_generator_keeps_its_lines_as_it_moves_between_threads(play, version):
    assert_as_python_saw(launches(play(interpreter(version), "moving_generators")), 60)


@RACES_IN_PYTHON
@each_free_threaded
def test_many_threads_launch_at_once_while_their_stacks_are_read(play, version):
    sites = launches(play(interpreter(version), "crowd"))
    assert_as_python_saw([site for site in sites if site.name.startswith("[")], 6001)
    read = [frame for site in sites if not site.name.startswith("[") for frame in site.frames]
    assert any(frame.function == "work" for frame in read)
    for frame in read:
        assert frame.function != "shared" or frame.file == f"{frame.line}.py"
        assert frame.function != "work" or line("work") <= frame.line <= line("work") + 4


def assert_native_with_one_warning(job, version):
    (warning,) = job.stderr.splitlines()
    assert f"Python {version}" in warning and "native stacks" in warning
    functions = [frame.function for frame in launches(job)[-1].frames]
    assert "__cudaProbeLaunch" in functions and "launch" not in functions


def test_an_older_python_gets_native_stacks_and_one_warning(play):
    assert_native_with_one_warning(play(interpreter("3.8"), "shapes", quiet=False), "3.8.")


@pytest.mark.parametrize(
    ("version", "claim"),
    [("3.15", "3.16.0"), ("3.14t", "3.16.0"), ("3.15", "4.15.0"), ("3.15", "3.15.0b1"), ("3.13t", "3.12.0")],
)
def test_a_newer_or_unknown_build_gets_native_stacks_and_one_warning(play, version, claim):
    assert_native_with_one_warning(play(interpreter(version), "other_version", claim, quiet=False), claim)


def test_a_deep_stack_keeps_its_inner_frames_and_says_so(play):
    (site,) = launches(play(interpreter("3.11"), "deep"))
    assert site.chosen.line == line("deep")
    assert "outer frames" in site.note


def test_a_full_table_says_so_and_keeps_what_it_has(play):
    job = play(interpreter("3.11"), "flood", quiet=False)
    (warning,) = job.stderr.splitlines()
    assert "no room for more call sites" in warning
    *_, late, known = launches(job)
    assert (late.frames, late.chosen) == ([], None) and "no room" in late.note
    assert known.chosen.line == line("flood") and known.note == ""


def test_the_site_is_the_jobs_own_frame_else_a_packages(play):
    own, package, framework = launches(play(interpreter("3.11"), "packages"))
    assert own.chosen == Frame(str(ROOT / JOB), line("job"), "packages")
    assert own.source == "library(kernel)  # [job]"
    assert package.chosen.file.endswith("/vllm/model.py")
    assert framework.chosen.file.endswith("/torch/nn/functional.py")


@pytest.mark.parametrize(
    ("version", "where"),
    [
        pytest.param(it, where, marks=RACES_IN_PYTHON if it in FREE_THREADED else ())
        for it, where in VERSIONS_AND_THREADS
    ],
)
@pytest.mark.parametrize("engine", [[], [BUILD / "tests/engine/libtorch_cpu.so"]], ids=["unnumbered", "numbered"])
def test_an_autograd_thread_gets_the_pending_backward_call(play, version, where, engine):
    sites = launches(play(interpreter(version), f"{where}autograd", *engine))
    assert {site.name for site in sites} == {"first", "second", "not autograd", "ambiguous"}
    for site in sites:
        if site.name in ("first", "second"):
            assert site.chosen.line == line(f"{site.name} backward")
            assert site.note == "the pending backward() call"
        else:
            assert site.frames and not any(frame.file.endswith(".py") for frame in site.frames)


@each_version_with_threads
def test_other_threads_are_read_while_they_run_and_end(play, version):
    job = play(interpreter(version), "threads")
    waiter, busy, waiter_stack = json.loads(job.stdout)
    by_thread = {}
    for site in launches(job):
        by_thread.setdefault(int(site.name.split()[0]), []).append(site)

    assert {site.chosen.line for site in by_thread[job.ranks[0].pid]} == {line("main")}
    assert by_thread[waiter][-1].frames == [Frame(*frame) for frame in waiter_stack]
    assert by_thread[waiter][-1].name.endswith(" sleeping in futex")
    churning = {frame.line for site in by_thread[busy] for frame in site.frames if frame.function == "churn"}
    assert churning and churning <= set(range(line("churn") - 2, line("join") + 1))


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11"])  # later code objects have numbers of their own
def test_a_sleeping_threads_stack_is_whole_while_another_frees_code(play, version):
    job = play(interpreter(version), "freed_code")
    main = [site for site in launches(job) if site.name.startswith(f"{job.ranks[0].pid} ")]
    assert len(main) == 500
    assert {site.chosen and site.chosen.line for site in main} == {line("beside freed code")}


@each_version
def test_threads_are_found_while_a_new_one_is_half_linked(play, version):
    job = play(interpreter(version), "half_linked")
    (main,) = [site for site in launches(job) if site.name.startswith(f"{job.ranks[0].pid} ")]
    assert main.chosen == Frame(str(ROOT / JOB), line("half linked"), "half_linked")


def test_a_source_file_that_changed_since_is_not_quoted(run, tmp_path):
    script = tmp_path / "train.py"
    source = f"import ctypes, os\nctypes.CDLL('{PROBE}')['__cudaProbeLaunch'](b'', 0)\nos.kill(os.getpid(), 9)\n"
    script.write_text(source)
    job = run(script, shim=False)
    assert launches(job)[0].source == source.splitlines()[1]
    script.write_text("\nsomething else\n")
    assert launches(job)[0].source == ""
    script.unlink()
    os.mkfifo(script)
    assert launches(job)[0].chosen == Frame(str(script), 2, "<module>")


CRASHER = """\
import ctypes, faulthandler, os, threading
cuda = ctypes.CDLL("libcudart.so.13")
memory = ctypes.c_void_p()
cuda.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(4))
cuda.cudaMemsetAsync(memory, 0, ctypes.c_size_t(4), None)
def étape():
    {}
{}
"""


def assert_crash_names_its_line(run, script, version, crash, number, call="étape()"):
    script.write_text(CRASHER.format(crash, call))
    job = run(interpreter(version), script, env={"PYTHONPATH": None})
    assert job.statuses == [-number]
    assert f"from {script}:7 in étape" in job.stderr
    report = job.report()
    assert report.kind == "host_crash"
    assert re.search(rf"crashed +\S*crasher.py:7 in étape:  {re.escape(crash)}", report.text)


@each_version
@pytest.mark.parametrize(
    ("crash", "number"),
    [
        ("os.abort()", signal.SIGABRT),
        ("ctypes.string_at(8)", signal.SIGSEGV),
        pytest.param(
            "faulthandler.enable(); ctypes.string_at(8)",
            signal.SIGSEGV,
            marks=pytest.mark.unsanitized("address", "thread", reason="faulthandler's stack is too small for one"),
        ),
    ],
    ids=["abort", "segv", "faulthandler"],
)
def test_a_host_crash_names_the_python_line(run, tmp_path, version, crash, number):
    assert_crash_names_its_line(run, tmp_path / "crasher.py", version, crash, number)


@each_free_threaded
def test_a_host_crash_on_another_thread_names_the_python_line(run, tmp_path, version):
    call = "thread = threading.Thread(target=étape); thread.start(); thread.join()"
    assert_crash_names_its_line(run, tmp_path / "crasher.py", version, "ctypes.string_at(8)", signal.SIGSEGV, call)
