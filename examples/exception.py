"""Verdict: exception. One of rank 1's samples lacks a field, while the other ranks wait in the all-reduce."""

import torch
import torch.distributed as dist
from common import join


def length_of(sample: dict[str, str]) -> int:
    return len(sample["text"])  # [raise]


rank = join()
gradients = torch.ones(1024, device="cuda")
for step in range(10):
    length_of({} if rank == 1 and step == 5 else {"text": "a sample"})
    dist.all_reduce(gradients)
    torch.cuda.synchronize()
