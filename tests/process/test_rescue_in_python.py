"""A rescue as a Python program meets it, over libraries shaped like PyTorch 2.3's."""

import subprocess
import sys

import pytest

from harness.dossier import ABORTED
from harness.programs import SOURCES


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    logger, group = folder / "libc10.so", folder / "libtorch_cuda.so"
    subprocess.run(["cc", "-shared", "-fPIC", SOURCES / "old_c10.c", "-o", logger], check=True)
    subprocess.run(["g++", "-shared", "-fPIC", SOURCES / "old_process_group.cpp", logger, "-o", group], check=True)
    return group


@pytest.fixture
def rescue(run, library):
    def start(*, before="", after="", **env):
        code = f"""if True:
            import ctypes, os, threading, time
            {before}
            group, cuda = ctypes.CDLL({str(library)!r}), ctypes.CDLL("libcudart.so.13")
            cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4))
            cuda.cudaDeviceSynchronize()
            group.fail_watchdog()
            {after}"""
        return run(sys.executable, "-c", code, env={"CUDASIM_INJECT": "call=cuCtxSynchronize,code=700", **env})

    return start


@pytest.mark.unsanitized("address", "thread", reason="a sanitizer adds a frame to the stack that it is known by")
def test_a_monitor_without_a_name_is_retired_too(rescue):
    assert rescue(after="group.fail_monitor(); exit(42)").statuses == [42]


def test_a_fatal_log_on_a_python_thread_is_not_the_monitor(rescue):
    job = rescue(after="thread = threading.Thread(target=group.fail_for_the_caller); thread.start(); thread.join()")
    assert job.statuses == ABORTED
    assert "called abort()" in job.stderr


@pytest.mark.parametrize(
    ("started", "later", "grace"), [(None, 0, "for 30 s"), (1, 2, "for 30 s"), (2, 1, "without limit")]
)
def test_only_the_error_handling_that_the_process_was_started_with_counts(rescue, started, later, grace):
    job = rescue(
        before=f"os.environ['TORCH_NCCL_ASYNC_ERROR_HANDLING'] = '{later}'", TORCH_NCCL_ASYNC_ERROR_HANDLING=started
    )
    assert f"may run on {grace}" in job.stderr


def test_a_finalisation_that_hangs_is_ended_even_under_forever(rescue):
    stuck = "type('Group', (), {'__del__': lambda self, sleep=time.sleep: sleep(1000)})()"
    job = rescue(after=f"held = {stuck}", NCCLGUARD_GRACE="forever")
    assert job.statuses == ABORTED
    assert "its exit has hung" in job.stderr
