"""The share of a core that the shim's threads take in this process."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from .serving import Values

POLLER = "ncclguard-poll"


def shim_threads() -> dict[int, tuple[str, float]]:
    """The name and the CPU seconds of each, by thread id."""
    threads = {}
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            name = (task / "comm").read_text().strip()
            if name.startswith("ncclguard-"):
                # Linux's id for a thread's CPU clock, which unlike /proc is finer than a scheduler tick.
                clock = ~int(task.name) << 3 | 6
                threads[int(task.name)] = (name, time.clock_gettime(clock))
    return threads


class ThreadTime:
    def __init__(self) -> None:
        self.before = shim_threads()
        self.began = time.perf_counter()

    def shares(self) -> Values:
        """In percent of a core since construction; empty without the shim."""
        elapsed = time.perf_counter() - self.began
        shares: Values = {}
        for thread, (name, seconds) in shim_threads().items():
            share = 100 * (seconds - self.before.get(thread, (name, 0))[1]) / elapsed
            shares["threads_percent"] = shares.get("threads_percent", 0) + share
            if name == POLLER:
                shares["poller_percent"] = share
        return shares
