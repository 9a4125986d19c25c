"""Splits the shim's cost by taking its parts out of one process, a step at a time. It needs libswitched.so."""

from __future__ import annotations

import ctypes
import random
from collections.abc import Callable

from .serving import Values

# Whether recording, tags and guard bands are on. Two stages are the same, which shows the noise.
STAGES = {
    "off": (False, True, True),
    "off again": (False, True, True),
    "recording": (True, False, False),
    "tags": (True, True, False),
    "all": (True, True, True),
}


def switch_to(stage: str) -> None:
    ctypes.CDLL(None).bench_switch(*STAGES[stage])


def split_cost(time_step: Callable[[], float]) -> Values:
    """What each part adds, in percent of a step whose hooks only forward."""
    times = {}
    try:
        for stage in random.sample(list(STAGES), len(STAGES)):
            switch_to(stage)
            times[stage] = time_step()
    finally:
        switch_to("all")
    base = (times["off"] + times["off again"]) / 2
    return {
        "ms": base,
        "all_percent": 100 * (times["all"] - base) / base,
        "recording_percent": 100 * (times["recording"] - base) / base,
        "tags_percent": 100 * (times["tags"] - times["recording"]) / base,
        "guard_bands_percent": 100 * (times["all"] - times["tags"]) / base,
        "noise_percent": 100 * (times["off again"] - times["off"]) / base,
    }
