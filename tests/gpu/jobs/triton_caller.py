"""A Triton kernel between all-reduces. The argument is their number."""

import sys

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from common import join
from support import steps


@triton.jit
def store_block(values, start, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(values + tl.load(start) + offsets, offsets.to(tl.float32))


join()
values = torch.zeros(128, device="cuda")
starts = {bad: torch.tensor([2**40 if bad else 0], device="cuda") for bad in (False, True)}
for bad in steps(int(sys.argv[1]), torch.cuda.synchronize):
    store_block[(1,)](values, starts[bad], size=128)  # [fault]
    dist.all_reduce(values)
