"""Joins with the id in the file "shared". In a restart rank 0 makes a new one, and rank 1 has read the old one."""

import ctypes
import os
import signal
from pathlib import Path

import torch
from support import RANK, await_file, share


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def new_id():
    made = UniqueId()
    assert nccl.ncclGetUniqueId(ctypes.byref(made)) == 0
    return bytes(made)


nccl = ctypes.CDLL("libnccl.so.2")
torch.ones(1, device="cuda")
Path(f"armed{RANK}").touch()
await_file(f"armed{1 - RANK}")  # in a log, a rank that starts after its peer's last line belongs to a later attempt
kept = Path(os.environ["STORE"])
is_restart = kept.exists()
raw = (kept.read_bytes() if RANK == 1 else new_id()) if is_restart else share(new_id)
nccl.ncclCommInitRank(ctypes.byref(ctypes.c_void_p()), 2, UniqueId.from_buffer_copy(raw), RANK)  # [join]
if not is_restart and RANK == 1:
    kept.write_bytes(raw)
    os.kill(os.getpid(), signal.SIGKILL)
