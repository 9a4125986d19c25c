"""Issues collectives without waiting for the GPU, and exits with 42 if one of them raises."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
values = torch.empty(1024, device="cuda")
try:
    for _ in range(100):
        dist.all_reduce(values, async_op=True)
except RuntimeError:
    print("caught")
    dist.destroy_process_group()
    sys.exit(42)
