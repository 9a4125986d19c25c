"""fails_as_a_rank.py CASE ARGUMENT...: failures of a rank and of the processes that it starts."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from raises import use_gpu

VARIABLE = "TORCHELASTIC_ERROR_FILE"


def says(text):
    use_gpu()
    raise RuntimeError(text)


def wraps(text):
    try:
        says(text)
    except RuntimeError as error:
        raise ValueError("the step failed") from error


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def loses_its_peer():
    """Rank 1 is killed, and rank 0 meets NCCL's error when it splits their communicator."""
    use_gpu()
    nccl, rank, shared = ctypes.CDLL("libnccl.so.2"), int(os.environ["RANK"]), Path("id")
    unique_id, communicator, child = UniqueId(), ctypes.c_void_p(), ctypes.c_void_p()
    if rank == 0:
        nccl.ncclGetUniqueId(ctypes.byref(unique_id))
        Path("draft").write_bytes(bytes(unique_id))
        Path("draft").rename(shared)
    while not shared.exists():
        time.sleep(0.02)
    nccl.ncclCommInitRank(ctypes.byref(communicator), 2, UniqueId.from_buffer_copy(shared.read_bytes()), rank)
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    nccl.ncclCommSplit(communicator, 0, 0, ctypes.byref(child), None)
    os.abort()


def is_stopped():
    use_gpu()
    signal.signal(signal.SIGTERM, lambda *_: os.abort())
    print("at gate stop.")
    time.sleep(100)


def crash():
    use_gpu()
    os.abort()


def in_worker(method, target, *arguments):
    worker = multiprocessing.get_context(method).Process(target=target, args=arguments)
    worker.start()
    worker.join()
    print("worker", worker.exitcode)


def loader_crashes(method):
    in_worker(method, crash)


def helper_crashes(session):
    use_gpu()
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, __file__, "crash"]
    subprocess.run(command, start_new_session=session == "new", check=False)


def set_variable_and_run(case, *arguments):
    os.environ[VARIABLE] = "error.json"
    globals()[case](*arguments)


def launches(method, *case):
    """As torchrun starts a function."""
    in_worker(method, set_variable_and_run, *case)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
