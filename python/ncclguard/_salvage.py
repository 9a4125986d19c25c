"""Reading GPU memory after a sticky CUDA error, and what is known of its contents."""

from __future__ import annotations

import ctypes
import errno
import json
import warnings
from typing import Any, Literal, TypedDict

from . import _shim

_NO_SHIM = (
    "the ncclguard shim is not active in this process: "
    "start the job with `ncclguard run`, and leave NCCLGUARD_DISABLE unset"
)


class SalvageError(RuntimeError):
    """Its text names the cause.

    If `salvage` got some tensors and not others, `partial` is its result with None in the place of each lost one.
    """

    __module__ = "ncclguard"
    partial: Any = None
    _affects_all = False  # so trying other memory would only cost more time-outs


class StreamState(TypedDict):
    """A stream with launches that were not seen to finish. Launches count from 1."""

    id: int
    device: int
    submitted: int
    finished: int
    last_finished: str | None
    first_unfinished: str | None


class SalvageState(TypedDict):
    """What may be wrong with salvaged memory. It holds only plain values, so it can be saved beside the tensors."""

    error: int | None  # the sticky CUDA error
    wild_write: Literal["no", "possible", "yes"]
    hardware: str | None  # an error because of which salvage refuses
    optimizer_step: Literal["finished", "not_started", "partial", "not_observed"]
    stuck: bool  # queued work waits for other ranks
    unfinished: list[StreamState]


def _read_state() -> SalvageState | None:
    function = _shim.find("salvage_state")
    text = None if function is None else function()
    return None if text is None else json.loads(text)


def _call(name: str, *arguments: object) -> None:
    function = _shim.find(name)
    if function is None:
        raise SalvageError(_NO_SHIM)
    if function(*arguments) != 0:
        affects_all = ctypes.get_errno() == errno.EIO
        error = SalvageError(_shim.find("salvage_error")().decode(errors="replace"))
        error._affects_all = affects_all
        raise error


def copy_to_host(host: int, device: int, size: int, insist: bool) -> None:
    """With a size of 0 it only waits for the GPUs' queued work."""
    _call("salvage_anyway" if insist else "salvage", host, device, size)


def enable_salvage() -> bool:
    """Makes present and future GPU memory readable after a sticky CUDA error. It does not initialise CUDA.

    Raises SalvageError if something is already known to prevent that. Without the shim it warns and returns False.
    """
    if _read_state() is None:
        warnings.warn(f"salvage is off, because {_NO_SHIM}", RuntimeWarning, stacklevel=2)
        return False
    _call("enable_salvage")
    return True


def salvage_state() -> SalvageState:
    """Says whether the error was of a kind that writes, and which launches had finished."""
    state = _read_state()
    if state is None:
        raise SalvageError(_NO_SHIM)
    return state


def salvage_bytes(address: int, size: int, *, insist: bool = False) -> bytearray:
    """Copies GPU memory to the host, for arrays that are not PyTorch's. `insist` is as for `salvage`."""
    result = bytearray(size)
    copy_to_host(ctypes.addressof((ctypes.c_char * size).from_buffer(result)), address, size, insist)
    return result


def extend_grace(seconds: float) -> bool:
    """Keeps the grace period from ending within this many seconds. Returns False without the shim."""
    if not seconds >= 0:
        raise ValueError(f"the grace period cannot be extended by {seconds} seconds")
    function = _shim.find("extend_grace")
    return function is not None and function(seconds) == 0
