"""The functions that the preloaded shim exports."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any

CALLBACK = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)

# The result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "annotate": (c_int, c_char_p, c_char_p),
    "set_callback": (c_int, CALLBACK, c_void_p),
    "write_dossier": (c_char_p,),
    "extend_grace": (c_int, c_double),
    "enable_salvage": (c_int,),
    "salvage": (c_int, c_void_p, c_void_p, c_size_t),
    "salvage_anyway": (c_int, c_void_p, c_void_p, c_size_t),
    "salvage_error": (c_char_p,),
    "salvage_state": (c_char_p,),
}


@functools.cache
def find(name: str) -> Any:
    """The shim's ncclguard_NAME, or None. A call of it releases the GIL."""
    function = getattr(ctypes.CDLL(None, use_errno=True), f"ncclguard_{name}", None)
    if function is not None:
        function.restype, *function.argtypes = _SIGNATURES[name]
    return function
