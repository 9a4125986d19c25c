"""The worker that needs no GPU: calls into a driver that takes no time, and the start of another process."""

from __future__ import annotations

import ctypes
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

from .serving import Values, serve

PYTHON_FRAMES = 30
REPEATS = 9
# The poller collects one burst's tags before the next, so that no launch goes untagged for want of an event.
BURST, PAUSE_S = 200, 0.001
QUERIES = 20_000
# More launches than the journal's ring holds. A job pays for the first touch of those pages once.
WARM_UP_LAUNCHES = 40_000


def descend(frames: int, then: Callable[[], float]) -> float:
    return descend(frames - 1, then) if frames else then()


def time_calls(name: str, count: int) -> float:
    loop = getattr(ctypes.CDLL(os.environ["BENCH_NULL_CALLER"]), name)
    loop.restype = ctypes.c_double
    time.sleep(PAUSE_S)
    nanoseconds = descend(PYTHON_FRAMES, partial(loop, count))
    if nanoseconds < 0:
        raise RuntimeError("a call to the null driver failed")
    return nanoseconds


def time_start() -> float:
    environment = dict(os.environ)
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
    if status:
        raise RuntimeError(f"/bin/true ended with wait status {status}")
    return (time.perf_counter() - began) * 1e3


MEASURES: dict[str, tuple[str, Callable[[], float]]] = {
    "own-launch": ("ns", partial(time_calls, "time_launches", BURST)),
    "cold-launch": ("ns", partial(time_calls, "time_cold_launches", BURST)),
    "own-query": ("ns", partial(time_calls, "time_queries", QUERIES)),
    "start": ("ms", time_start),
}


def answer(command: str) -> Values:
    if command == "prepare":
        for _ in range(WARM_UP_LAUNCHES // BURST):
            time_calls("time_launches", BURST)
        return answer("own-launch")
    unit, measure = MEASURES[command]
    return {unit: statistics.median(measure() for _ in range(REPEATS))}


if __name__ == "__main__":
    serve(answer)
