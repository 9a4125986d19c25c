"""When one rank's GPU faults, every rank saves its state. For torchrun; docs/salvage.md shows the training loop.

The other ranks' main threads are stuck in a collective by then, so each rank saves on a thread of its own. The faulted
rank waits for them all: its exit would make torchrun end them, and could release their queued kernels.
"""

from __future__ import annotations

import os
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import ncclguard

POLL_SECONDS = 1
# A healthy rank that is not stuck in a collective by then waits for something else, and saves all the same.
SETTLE_SECONDS = 60


class SaveAllRanks:
    """Enter it after set_device and init_process_group, around the loop. Set `state` at the start of each step."""

    def __init__(self, folder: Path, timeout: float = 480) -> None:
        """`timeout` is the faulted rank's wait for the others. Keep it below the process group's own."""
        self.state: dict[str, Any] = {}
        self._file = folder / f"rank{dist.get_rank()}.pt"
        self._ranks = dist.get_world_size()
        self._timeout = timeout
        # The store outlives a restart, and the nodes count restarts differently.
        attempt = torch.tensor([time.time_ns()]).cuda()
        dist.broadcast(attempt, src=0)
        # A connection of its own, since the main thread may be waiting on the process group's.
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=False)
        self._store = dist.PrefixStore(f"salvage/{attempt.item()}", store)
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._save_after_fault, daemon=True)

    def __enter__(self) -> SaveAllRanks:
        try:
            if not ncclguard.enable_salvage():
                return self
        except ncclguard.SalvageError as obstacle:
            warnings.warn(f"a salvage may fail: {obstacle}", stacklevel=2)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.ident is None:
            return
        if ncclguard.salvage_state()["error"] is not None:
            self._store.set("fault", "1")
            ncclguard.extend_grace(self._timeout)
            deadline = time.monotonic() + self._timeout
            while self._store.add("done", 0) < self._ranks and time.monotonic() < deadline:
                time.sleep(0.1)
        self._leaving.set()
        self._thread.join()

    def _save_after_fault(self) -> None:
        while not self._store.check(["fault"]):
            if self._leaving.wait(POLL_SECONDS) and not self._store.check(["fault"]):
                return
        try:
            self._await_standstill()
            self._save()
        finally:
            self._store.add("done", 1)

    def _await_standstill(self) -> None:
        """A healthy rank runs on until it needs the faulted one."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while time.monotonic() < deadline:
            state = ncclguard.salvage_state()
            if state["error"] is not None or state["stuck"] or self._leaving.wait(0.2):
                return

    def _save(self) -> None:
        try:
            saved = ncclguard.salvage(self.state)
        except ncclguard.SalvageError as error:
            if error.partial is None:
                raise
            warnings.warn(f"{self._file} is not whole: {error}", stacklevel=1)
            saved = {**error.partial, "lost": str(error)}
        saved["salvage"] = ncclguard.salvage_state()
        self._file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(saved, self._file.with_suffix(".new"))
        self._file.with_suffix(".new").replace(self._file)
