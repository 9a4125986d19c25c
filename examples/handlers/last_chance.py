"""The C API from Python: notes each step in the dossier, and saves host state before the process dies."""

import ctypes
import os

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
process = ctypes.CDLL(None)
guarded = hasattr(process, "ncclguard_annotate")
step = 0


def save(event: bytes, folder: bytes, _user: int) -> None:
    """Runs on a thread of the shim's, and needs the GIL. After a fault the GPU cannot be used."""
    print(f"saving step {step} after {event.decode()}; the dossier is in {os.fsdecode(folder)}", flush=True)


callback = CALLBACK(save)  # the shim keeps only its address, so it must stay alive
if guarded:
    process.ncclguard_set_callback(callback, None)

for step in range(3):
    if guarded:
        process.ncclguard_annotate(b"step", str(step).encode())

process.abort()  # stands for a library that gives up
