"""Notes each step in the dossier, and saves host state before the process dies."""

from __future__ import annotations

import ctypes
from pathlib import Path

import ncclguard

step = 0


def save(event: str, folder: Path | None) -> None:
    """Runs on a thread of the shim's, and needs the GIL."""
    print(f"saving step {step} after {event}; the dossier is in {folder}", flush=True)


ncclguard.set_callback(save)
for step in range(3):
    ncclguard.annotate("step", step)

ctypes.CDLL(None).abort()  # stands for a library that gives up
