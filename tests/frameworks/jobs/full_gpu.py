"""PyTorch's cache fills the GPU. Prints the free MiB after a tensor that fits once the cache is emptied."""

import contextlib

import torch

import ncclguard

MEBIBYTE = 2**20


def take(mebibytes):
    return torch.empty(mebibytes * MEBIBYTE, dtype=torch.uint8, device="cuda")


def free():
    return torch.cuda.mem_get_info()[0] // MEBIBYTE


ncclguard.enable_salvage()
weights = torch.arange(8, device="cuda")
with contextlib.suppress(ncclguard.SalvageError):
    ncclguard.enable_salvage()  # a pool's allocations alone set nothing aside
cached, apart = take(200), take(40)
filling = take(free() - 160)
del cached
larger = take(300)
print(free())
beyond = take(300)  # only the helper's room is left
