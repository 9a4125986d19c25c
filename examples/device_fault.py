"""Verdict: device_fault. One request on the last rank is longer than the position table.

PyTorch raises the error at some later line, or its watchdog aborts the process first.
"""

import torch
import torch.distributed as dist
from common import join

rank = join()
table = torch.ones(4096, 64, device="cuda")
weights = torch.full((64, 64), 1 / 64, device="cuda")
longest = 5000 if rank == dist.get_world_size() - 1 else 4000
requests = [torch.tensor([0, 1, 2, length], device="cuda") for length in (100, 200, 300, longest, 400, 500)]

hidden = torch.ones(4, 64, device="cuda")
for positions in requests:
    hidden = hidden @ weights
    embedded = torch.nn.functional.embedding(positions, table)  # [fault]
    hidden = (hidden + embedded) @ weights
    dist.all_reduce(hidden)
print(hidden.sum().item())
dist.destroy_process_group()
