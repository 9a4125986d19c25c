"""Verdict: out_of_memory. A packing bug gives rank 1 one huge batch."""

import torch
import torch.distributed as dist
from common import join

rank = join()
weights = torch.ones(2**24, device="cuda")  # [hold]
gradients = torch.ones(1024, device="cuda")
for step in range(10):
    tokens = 2**37 if rank == 1 and step == 5 else 2**10
    activations = torch.empty(tokens, device="cuda")  # [allocate]
    dist.all_reduce(gradients)
    torch.cuda.synchronize()
