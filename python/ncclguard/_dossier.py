"""Notes in the dossier, and the callback at an incident."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from . import _shim

_callback: Callable[[str, Path | None], object] | None = None


def _call_back(event: bytes, folder: bytes, _user: int | None) -> None:
    if (callback := _callback) is not None:
        callback(event.decode(), Path(os.fsdecode(folder)) if folder else None)


# The shim may be about to call the function that it has, so that one is never replaced or freed.
_ENTRY = _shim.CALLBACK(_call_back)


def annotate(key: str, value: object) -> bool:
    """Keeps the key's newest value, such as the step, in the dossier. Returns whether it was kept.

    There is room for 64 keys of 32 bytes. The value is `str(value)`, cut at 88 bytes.
    """
    function = _shim.find("annotate")
    return function is not None and function(*(str(text).encode(errors="replace") for text in (key, value))) == 0


def set_callback(callback: Callable[[str, Path | None], object] | None) -> bool:
    """Has `callback(event, folder)` called after each incident, on a thread of the shim's. Returns whether it will be.

    It replaces any earlier callback, and None removes it.
    """
    global _callback
    _callback = callback
    function = _shim.find("set_callback")
    return function is not None and function(_shim.CALLBACK() if callback is None else _ENTRY, None) == 0


def write_dossier() -> Path | None:
    """Brings every file of the dossier up to date, and returns its folder. Without the shim it returns None."""
    function = _shim.find("write_dossier")
    folder = None if function is None else function()
    return Path(os.fsdecode(folder)) if folder else None
