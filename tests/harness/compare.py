"""Runs one job without the shim and with it, to see that the shim changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from harness.job import Job


def run_beside_plain(launch: Callable[..., Job], *command: object, **options: Any) -> Job:
    """Returns the job under the shim, once each rank has printed and ended as it does without."""
    plain, guarded = launch(*command, shim=False, **options), launch(*command, **options)
    assert set(plain.wait().statuses) == {0}, "the job fails even without the shim"
    assert plain.stdout, "the job prints nothing to compare"
    assert guarded.wait().statuses == plain.statuses
    assert [rank.stdout for rank in guarded.ranks] == [rank.stdout for rank in plain.ranks]
    return guarded
