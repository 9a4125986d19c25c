"""raises.py CASE: ends by an exception in each way that Python has. It needs no framework, so any Python runs it."""

import concurrent.futures
import contextlib
import ctypes
import multiprocessing
import os
import signal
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


def signalled_while_printing():
    use_gpu()
    signal.signal(signal.SIGALRM, lambda *_: int("time is up"))
    for _ in range(20):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            for _ in range(10**6):  # a lost signal lets this run out
                try:
                    raise KeyError("missing")
                except KeyError as error:
                    assert error.__traceback__.tb_frame
            sys.exit("a signal was lost")
        except ValueError:
            pass


def idles_after_errors():
    use_gpu()
    with contextlib.suppress(SystemExit):
        try:
            load()
        except ValueError:
            sys.exit(2)
    try:
        load()
    except ValueError:
        time.sleep(4.5)


def warns_and_fails():
    use_gpu()
    try:
        __import__("an_optional_package")
    except ImportError:
        traceback.print_exc()
    sys.exit("the accuracy is too low")


class LoginError(Exception):
    def __str__(self):
        return "the login failed"


def hides_its_arguments():
    use_gpu()
    raise OSError(2, "No such file", "weights.pt") from LoginError("admin", "open sesame")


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
