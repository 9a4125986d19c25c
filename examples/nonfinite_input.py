"""Verdict: nonfinite_input. Rank 1's loss is 0/0 in one step, and its NaNs reach the weights of all ranks."""

import torch
import torch.distributed as dist
from common import join

rank = join()
weights = torch.ones(4096, device="cuda")
for step in range(8):
    gradients = weights * 0.01
    if rank == 1 and step == 3:
        gradients.fill_(float("nan"))
    dist.all_reduce(gradients)  # [reduce]
    weights -= gradients
print(weights.sum().item())
dist.destroy_process_group()
