"""The worker that holds the PyTorch workloads."""

from __future__ import annotations

import os
import statistics
import time
import traceback
from functools import partial

import torch
import torch.distributed as dist

import ncclguard

from .serving import Values, expected_commands, serve
from .split import split_cost
from .thread_time import ThreadTime
from .workloads import BUILDERS, Step

TIMED_STEPS = 3
# The poller keeps its pace for 0.1 s after the last launch.
SETTLE_S, IDLE_S = 0.2, 1.0

steps: dict[str, Step] = {}
failures: dict[str, str] = {}


def prepare() -> None:
    if "BENCH_SALVAGE" in os.environ:
        ncclguard.enable_salvage()
    torch.cuda.set_device(0)
    torch.manual_seed(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    for name in expected_commands():
        try:
            steps[name] = BUILDERS[name]()
        except Exception as error:
            traceback.print_exc()
            failures[name] = repr(error)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def milliseconds(step: Step) -> float:
    began = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) * 1e3


def take_turn(step: Step) -> Values:
    """The GPU has room for one worker's activations: an untimed step allocates them, and they go with the turn."""
    try:
        milliseconds(step)
        threads = ThreadTime()
        median = statistics.median(milliseconds(step) for _ in range(TIMED_STEPS))
        return {"ms": median, **threads.shares()}
    finally:
        torch.cuda.empty_cache()


def idle() -> Values:
    time.sleep(SETTLE_S)
    threads = ThreadTime()
    time.sleep(IDLE_S)
    return threads.shares()


def answer(command: str) -> Values:
    if command == "prepare":
        prepare()
        return {}
    if command == "idle":
        return idle()
    if command == "free":
        return {"mib": torch.cuda.mem_get_info()[0] / 2**20, "pooled_mib": torch.cuda.memory_reserved() / 2**20}
    if command in failures:
        raise RuntimeError(f"not prepared: {failures[command]}")
    if "BENCH_SPLIT" in os.environ:
        return split_cost(partial(milliseconds, steps[command]))
    return take_turn(steps[command])


if __name__ == "__main__":
    serve(answer)
