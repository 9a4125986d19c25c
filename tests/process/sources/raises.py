"""raises.py CASE: ends by an exception in each way that Python has. It needs no framework, so any Python runs it."""

import concurrent.futures
import ctypes
import multiprocessing
import os
import sys
import threading
import time
import traceback


def use_gpu():
    cuda = ctypes.CDLL("libcuda.so.1")
    context, memory = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(64)) == 0


def load():
    try:
        return {}["größe"]
    except KeyError as error:
        raise ValueError("no size in the sample") from error  # [raise]


def train():
    use_gpu()
    load()


def own_hook():
    sys.excepthook = lambda *error: print("the program's hook got", error[0].__name__)
    train()


def exits():
    try:
        train()
    except ValueError:
        sys.exit(3)


def exits_at_once():
    try:
        train()
    except ValueError:
        os._exit(3)


def prints():
    try:
        train()
    except ValueError:
        traceback.print_exc()
    sys.exit(3)


def on_thread():
    use_gpu()
    thread = threading.Thread(target=load)
    thread.start()
    thread.join()
    sys.exit(3)


def in_worker(method):
    worker = multiprocessing.get_context(method).Process(target=train)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def in_pool():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(train).result()


def catches():
    use_gpu()
    try:
        load()
    except ValueError:
        traceback.print_exc()
    try:
        load()
    except ValueError:
        sys.exit(0)


def interrupted():
    use_gpu()
    raise KeyboardInterrupt


def leaks():
    use_gpu()
    raise ConnectionError("cannot reach https://user:hunter2secret@example.com\x1b[2J")


def stays():
    try:
        train()
    finally:
        time.sleep(100)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
