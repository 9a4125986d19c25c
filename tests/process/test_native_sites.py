"""Native call sites, from programs that g++ and nvcc build here with the flags that users give them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, marked, reader
from harness.sites import PROBE, Frame, interpreter, launches

NATIVE = ROOT / "tests/callsite/native_job.cpp"
NVCC_JOB = ROOT / "tests/callsite/nvcc_job.cu"
LINK_PROBE = [f"-L{PROBE.parent}", "-lsiteprobe"]


@pytest.fixture
def build(tmp_path):
    def build_with(*flags):
        program = tmp_path / "program"
        subprocess.run(["g++", *flags, NATIVE, "-o", program, *LINK_PROBE, "-pthread", "-ldl"], check=True)
        return program

    return build_with


@pytest.fixture
def play(run):
    def play_case(*command, libraries=PROBE.parent, **env):
        job = run(*command, shim=False, env={"LD_LIBRARY_PATH": libraries, **env})
        assert job.statuses == [-signal.SIGKILL]
        return job

    return play_case


@pytest.mark.parametrize("flags", ["-g", "-g -O2", "-gdwarf-4 -O2 -no-pie"])
def test_each_launch_of_one_kernel_gets_its_own_line(build, play, flags):
    sites = launches(play(build(*flags.split()), "lines"))
    assert len(sites) == 901
    for site in sites:
        assert (site.chosen.file, site.chosen.line, site.note) == (str(NATIVE), int(site.name), "")
    assert [site.chosen.function for site in sites[:3]] == ["job::step", "job::step", "job::inlined"]
    assert sites[0].source == "LAUNCH();"


def test_code_that_signs_its_return_addresses_gets_its_lines(build, play):
    if not subprocess.check_output(["g++", "-dumpmachine"], text=True).startswith("aarch64"):
        pytest.skip("needs AArch64")
    sites = launches(play(build("-g", "-O2", "-mbranch-protection=standard"), "lines"))
    assert len(sites) == 901
    for site in sites:
        assert (site.chosen.line, site.note) == (int(site.name), "")


def test_a_frame_of_varying_size_gives_the_right_line_or_is_marked_as_sampled(build, play):
    sites = launches(play(build("-g", "-O2"), "varying"))
    exact = [site for site in sites if "sampled" not in site.note]
    assert 60 < len(exact) < len(sites)
    assert all(site.chosen.line == int(site.name) for site in exact)


def test_one_call_that_reaches_frames_of_two_sizes_gives_exact_lines(build, play):
    sites = launches(play(build("-g", "-O2"), "indirect"))
    assert len(sites) == 600
    for site in sites:
        assert (site.chosen.line, site.note) == (int(site.name), "")


def test_without_debug_information_the_function_is_named(build, play):
    program = build()
    assert launches(play(program, "lines"))[0].chosen == Frame(str(program), 0, "job::step")


def test_only_the_build_that_ran_is_believed_and_a_sysroot_supplies_it(build, play, tmp_path):
    program = build("-g", "-Wl,--build-id")
    job = play(program, "lines")
    copy = tmp_path / "root" / program.relative_to("/")
    copy.parent.mkdir(parents=True)
    program.rename(copy)
    missing = launches(job)[0]
    assert missing.chosen is None and f"{program} was not found" in missing.note
    build("-g", "-O2", "-Wl,--build-id")
    rebuilt = launches(job)[0]
    assert rebuilt.chosen is None and "is not the build that ran" in rebuilt.note
    found = launches(job, tmp_path / "root")[0]
    assert (found.chosen.line, found.note) == (int(found.name), "")


def test_a_stripped_program_is_resolved_through_its_debug_file(build, play, tmp_path):
    program = build("-g", "-Wl,--build-id=0xabcdef0123456789")
    debug = tmp_path / "root/usr/lib/debug/.build-id/ab/cdef0123456789.debug"
    debug.parent.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
    subprocess.run(["strip", program], check=True)
    job = play(program, "lines")
    bare = launches(job)[0]
    assert bare.chosen is None and "has no symbols" in bare.note
    found = launches(job, tmp_path / "root")[0]
    assert found.chosen == Frame(str(NATIVE), int(found.name), "job::step")


def test_without_libunwind_the_job_runs_on_with_one_warning(build, play, tmp_path):
    shutil.copy(PROBE, tmp_path)
    job = play(build(), "lines", libraries=tmp_path)
    (warning,) = job.stderr.splitlines()
    assert "cannot load libunwind" in warning
    assert [site.frames for site in launches(job)] == [[]] * 901


def test_a_closed_standard_stream_stays_closed(run):
    """A thread of the shim's may have its number between two system calls, so the job waits for it to be free."""
    script = f"""if True:
        import ctypes, os, time
        os.close(0); os.close(1)
        ctypes.CDLL('{PROBE}').probe_threads()
        for stream in 0, 1:
            while os.path.lexists(f"/proc/self/fd/{{stream}}"):
                time.sleep(0.01)
        os._exit(0)"""
    assert run(sys.executable, "-c", script, shim=False, timeout=20).statuses == [0]


@pytest.mark.parametrize("flags", ["-O2", "-O0", "-O2 -fno-omit-frame-pointer"])
def test_a_blocked_thread_is_unwound_from_outside(build, play, flags):
    waits = ("sleeping in pause", "sleeping in ppoll")  # AArch64 has no system call for pause()
    paused = [site for site in launches(play(build("-g", *flags.split()), "threads")) if site.name.endswith(waits)]
    assert paused[-1].chosen == Frame(str(NATIVE), marked(NATIVE, "blocked").number, "job::blocked")
    assert len(paused[-1].frames) >= 4  # pause, the function, and two that start a thread


def test_an_interpreter_loaded_late_and_with_local_scope(build, play):
    ask = (
        "import sys, sysconfig as s; print(sys.base_prefix, s.get_config_var('LIBDIR'), s.get_config_var('INSTSONAME'))"
    )
    home, folder, name = subprocess.check_output([interpreter("3.11"), "-c", ask], text=True).split()
    if ".so" not in name or not Path(folder, name).exists():
        pytest.skip("this Python has no shared library")
    sites = launches(play(build(), "embedded", Path(folder, name), PYTHONHOME=home, PYTHONPATH=None))
    assert sites[0].chosen.function == "job::step"
    assert sites[-1].frames == [Frame("<string>", 2, "<module>")]


@pytest.mark.parametrize("flags", ["", "-O3", "-g", "-g -O3"])
def test_nvccs_launch_stubs_are_skipped(play, tmp_path, flags):
    nvcc = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc")
    if not nvcc.exists():
        pytest.skip("no nvcc")
    redirects = []
    for name in ("__cudaPushCallConfiguration", "__cudaPopCallConfiguration", "__cudaGetKernel"):
        redirects += [f"--wrap={name}", f"--defsym=__wrap_{name}=__cudaProbeAccept"]
    for name in ("__cudaLaunchKernel", "cudaLaunchKernel"):
        redirects += [f"--wrap={name}", f"--defsym=__wrap_{name}=__cudaProbeForward"]
    program = tmp_path / "program"
    libraries = [*LINK_PROBE, f"-L{nvcc.parents[1]}/lib", "-Xlinker", ",".join(redirects)]
    subprocess.run([nvcc, *flags.split(), NVCC_JOB, "-o", program, *libraries], check=True)

    lines = [marked(NVCC_JOB, marker).number if "-g" in flags else 0 for marker in ("first", "second", "template")]
    assert [site.chosen[1:] for site in launches(play(program))] == [(line, "train") for line in lines]


def test_work_that_nccl_launches_has_the_site_of_the_call_to_nccl(run):
    job = run("examples/healthy.cu", ranks=2)
    for process in json.loads(reader("dump", "--format", "json", "--all", job.dossiers).stdout)["processes"]:
        stacks = {call["seq"]: call["stack"] for call in process["collectives"]}
        kernels = [launch for launch in process["launches"] if launch["collective"] and launch["kind"] == "kernel"]
        assert kernels
        assert [kernel["stack"] for kernel in kernels] == [stacks[kernel["collective"]] for kernel in kernels]
