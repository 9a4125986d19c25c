"""ncclguard's optional API. It talks to the preloaded shim, and a program that uses it also runs without the shim."""

from ._dossier import annotate, set_callback, write_dossier
from ._salvage import (
    SalvageError,
    SalvageState,
    StreamState,
    enable_salvage,
    extend_grace,
    salvage_bytes,
    salvage_state,
)
from ._tensors import Shard, salvage

__all__ = [
    "SalvageError",
    "SalvageState",
    "Shard",
    "StreamState",
    "annotate",
    "enable_salvage",
    "extend_grace",
    "salvage",
    "salvage_bytes",
    "salvage_state",
    "set_callback",
    "write_dossier",
]
