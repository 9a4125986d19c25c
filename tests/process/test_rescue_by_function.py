"""A watchdog that throws nothing is known by the functions on its stack. An abort from any other is not rescued."""

import subprocess
import sys

import pytest

from harness import BUILD
from harness.dossier import ABORTED
from harness.expect import expect_mentions
from harness.programs import SOURCES
from harness.toolkit import CUDA_HOME, NCCL_HOME

UNKNOWN = "not rescued: its thread is not a watchdog that is known to hold no lock there"


@pytest.fixture
def call(run, tmp_path):
    """At -O2 the call of abort() lies in a part of its function that has no symbol."""

    def build_and_run(function, optimisation="-O2", torch="2.16.0"):
        library = tmp_path / "torch/lib/libtorch_cuda.so"
        library.parent.mkdir(parents=True)
        (tmp_path / "torch/version.py").write_text(f"__version__ = '{torch}'\n")
        flags = [optimisation, "-shared", "-fPIC", f"-I{CUDA_HOME}/include", f"-I{NCCL_HOME}/include"]
        libraries = [BUILD / "sim/lib" / name for name in ("libnccl.so.2", "libcudart.so.13")]
        subprocess.run(["g++", *flags, SOURCES / "torchcomms_backend.cpp", *libraries, "-o", library], check=True)
        code = f"import ctypes; ctypes.CDLL({str(library)!r}).{function}(); exit(42)"
        return run(sys.executable, "-c", code, env={"CUDASIM_INJECT": "call=cuCtxSynchronize,code=700"})

    return build_and_run


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_the_watchdog_of_torchcomms_ends_alone_and_its_teardown_throws(call, optimisation):
    job = call("watch_and_finalize", optimisation)
    assert (job.statuses, job.stdout) == ([42], "finalize threw\n")
    assert "in place of the process" in job.stderr


def test_an_abort_further_down_that_thread_may_hold_a_lock_and_kills(call):
    job = call("abort_under_the_lock")
    assert job.statuses == ABORTED
    assert f"{UNKNOWN}\n" in job.stderr


@pytest.mark.parametrize(
    ("torch", "newer"), [("2.9.1", False), ("2.16.7", False), ("2.100.0+cu140", True), ("3.0", True)]
)
def test_an_unrecognised_abort_says_why_it_was_not_rescued(call, torch, newer):
    job = call("abort_in_another_watchdog", torch=torch)
    assert job.statuses == ABORTED
    report = job.report()
    expect_mentions(report, UNKNOWN)
    for text in job.stderr, report.text:
        assert (f"{UNKNOWN}; PyTorch {torch} is newer than the newest tested one" in text) == newer
