"""Medians of paired samples, with intervals that assume nothing about the distribution."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

# Each tail may hold one part in 40: a confidence of 95%.
TAIL_ODDS = 40


@dataclass(frozen=True)
class Estimate:
    median: float
    interval: tuple[float, float] | None  # none with fewer than six samples
    samples: int


def estimate(samples: Iterable[float]) -> Estimate | None:
    """The number of samples below the true median is binomial, which says how many to leave out at each end."""
    values = sorted(samples)
    count = len(values)
    if not values:
        return None
    rank, tail = 0, 1
    while tail * TAIL_ODDS <= 2**count:
        rank += 1
        tail += math.comb(count, rank)
    return Estimate(statistics.median(values), (values[rank - 1], values[-rank]) if rank else None, count)


def paired(ours: dict[int, float], base: dict[int, float], compare: Callable[[float, float], float]) -> Estimate | None:
    """Only values of one round are compared, so that a machine that drifts moves both alike."""
    return estimate(compare(value, base[number]) for number, value in ours.items() if number in base)


def judge(found: Estimate | None, target: float) -> str:
    if found is None:
        return "not measured"
    word = "met" if found.median <= target else "missed"
    straddles = found.interval is not None and found.interval[0] <= target < found.interval[1]
    return f"{word}, within noise" if straddles else word
