"""However a job reaches NCCL and the driver, the shim sees it, and every other lookup works as before."""

import shutil
import sys

import pytest

from harness import BUILD, SHIM, marked
from harness.compare import run_beside_plain
from harness.expect import await_verdict, expect_fault, expect_healthy, expect_healthy_then_fault, expect_mentions
from harness.programs import SOURCES

PROGRAMS = BUILD / "sim/tests/programs"
LOOP = "tests/programs/collectives_loop.cu"
NCCL_INVALID_USAGE = 5


def python(code):
    return sys.executable, "-c", f"import ctypes, os, sys\n{code}"


@pytest.mark.parametrize("variant", ["", "-shared", "-per-thread"])
def test_each_launch_is_counted_once_whichever_way_it_goes(launch, variant):
    job = run_beside_plain(launch, PROGRAMS / f"launch_paths{variant}")
    coverage = expect_healthy(job).json["coverage"]
    assert (coverage["kernels"], coverage["untagged"]) == (int(job.stdout), 0)


@pytest.mark.parametrize(("variant", "stream"), [("-shared", "default"), ("-per-thread", "thread")])
def test_a_fault_is_named_under_other_runtimes(launch, variant, stream):
    report = expect_healthy_then_fault(launch(PROGRAMS / f"collectives_loop{variant}", 100, ranks=2), 100)
    expect_fault(report, [1], "update_weight", marked(LOOP, "fault"), stream)


def test_a_static_nccl_is_reported_as_unseen_and_its_job_still_gets_its_fault_named(launch):
    job = launch(PROGRAMS / "collectives_loop-static-nccl", 100, ranks=2)
    job.open_gate("healthy")
    report = await_verdict(job, "device_fault", rank=1)
    assert (report.json["coverage"]["static_nccl"], report.json["coverage"]["collectives"]) == (True, 0)
    assert (report.ranks, report.line) == ([1], marked(LOOP, "fault"))
    expect_mentions(report, "static")


def test_each_of_several_local_copies_of_nccl_gets_its_own_calls(launch, tmp_path):
    """A copy refuses the communicators of another."""
    copies = [shutil.copy(BUILD / "sim/lib/libnccl.so.2", tmp_path / name) for name in ("libnccl.so.2", "vendored.so")]
    job = run_beside_plain(launch, SOURCES / "own_nccl.py", *copies, ranks=1)
    assert job.stdout.splitlines()[1:] == ["0 0", "0 0", str([1.0] * 4), "0 0", "0 0", str([2.0] * 4), "[0, 0]"]
    assert expect_healthy(job).json["coverage"]["collectives"] == 1 + 3 * len(copies)


def test_a_tail_call_stays_in_its_own_copy_of_nccl(launch, build):
    copies = [build("jumping_nccl.c", name, "-O2", f'-DNAME="{name}"') for name in ("libnccl.so.2", "vendored.so")]
    code = "for copy in [*map(ctypes.CDLL, sys.argv[1:])]: copy.ncclGroupStart()"
    assert run_beside_plain(launch, *python(code), *copies).stdout == "libnccl.so.2\nvendored.so\n"


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_a_plugins_lookups_keep_its_own_scope(launch, build, optimisation):
    plugin = build("scoped_plugin.c", "plugin.so", optimisation, build("plugin_dependency.c", "dependency.so"))
    code = "p = ctypes.CDLL(sys.argv[1]); print(p.finds_its_own_symbol(), p.finds_the_next_definition())"
    assert run_beside_plain(launch, *python(code), plugin).stdout == "1 1\n"


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("shim_first", [True, False])
def test_a_second_preload_and_the_shim_both_see_each_call_once(run, build, optimisation, shim_first):
    libraries = [SHIM, build("counting_preload.c", "counting.so", optimisation)]
    preload = ":".join(map(str, libraries if shim_first else reversed(libraries)))
    job = run("tests/programs/nccl_calls.cu", "nested_group", ranks=2, env={"LD_PRELOAD": preload})
    assert expect_healthy(job).json["coverage"]["collectives"] == 6
    assert job.stderr.count("counted an all-reduce") == 6
    assert "counted getppid" in job.stderr


def test_dlerror_tells_only_of_the_jobs_own_lookups(launch):
    code = """
libc = ctypes.CDLL(None)
dlsym, dlerror = libc.dlsym, libc.dlerror
dlsym.restype, dlsym.argtypes, dlerror.restype = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_char_p
driver, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnccl.so.2")
for library, name in (driver, b"cuLaunchKernelEx"), (nccl, b"ncclSend"), (nccl, b"cuLaunchKernel"), (nccl, b"ncclNo"):
    print(bool(dlsym(library._handle, name)), bool(dlerror()))
"""
    assert run_beside_plain(launch, *python(code)).stdout == "True False\n" * 2 + "False True\n" * 2


def test_a_call_that_an_old_nccl_lacks_is_absent_from_every_probe_and_fails_by_name(run, build):
    code = """
old = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
print(old.ncclGroupStart(), old.ncclGroupEnd(), hasattr(old, "ncclCommShrink"))
for everything in ctypes.CDLL(None), ctypes.CDLL(None, handle=0):
    print(hasattr(everything, "ncclCommShrink"), hasattr(everything, "cuInit"), everything.ncclGroupStart())
print(ctypes.CDLL(sys.argv[2]).shrink())
"""
    job = run(*python(code), build("old_nccl.c", "libnccl.so.2"), build("newer_caller.c", "libnewer.so"))
    assert (job.statuses, job.stdout) == ([0], f"0 0 False\nFalse False 0\nFalse False 0\n{NCCL_INVALID_USAGE}\n")


def test_a_thread_can_be_cancelled_inside_a_hooked_call(launch, build):
    nccl = build("cancelled_caller.c", "libnccl.so.2")
    program = build("cancelled_caller.c", "caller", "-DCALLER", nccl, "-pthread")
    assert run_beside_plain(launch, program).stdout == "cancelled\n" * 2
