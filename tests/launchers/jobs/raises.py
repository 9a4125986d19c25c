"""For torchrun with three ranks. Rank 1 raises, then rank 2 does under @record, and rank 0 loses its peer.

Each stays in its exit until all have failed, so that torchrun stops none before that.
"""

import atexit
import ctypes
import os
from pathlib import Path

from train import await_files

rank = int(os.environ["RANK"])
failed = [Path(f"failed.{each}") for each in range(3)]


def main():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(ctypes.byref(context), ctypes.c_size_t(64)) == 0
    if rank == 1:
        raise ValueError("no größe in the sample")  # [raise]
    await_files(failed[1:2])
    raise RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer" if rank == 0 else "recorded")


def leave():
    failed[rank].touch()
    await_files(failed)
    # torchrun 2.9 lists only the ranks that have ended when it first looks.
    if rank != 1:
        await_files([Path("never")])


atexit.register(leave)
if rank == 2:
    from torch.distributed.elastic.multiprocessing.errors import record

    main = record(main)
main()
