"""Verdict: deadlock. Rank 0 uses two groups in one order, and the others in the opposite one."""

import torch
import torch.distributed as dist
from common import join

rank = join()
dense, sparse = dist.new_group(), dist.new_group()
values = torch.ones(1024, device="cuda")
for group in (dense, sparse):
    dist.all_reduce(values, group=group)

if rank == 0:
    dist.all_reduce(values, group=dense)  # [dense first]
    dist.all_reduce(values, group=sparse)
else:
    dist.all_reduce(values, group=sparse)  # [sparse first]
    dist.all_reduce(values, group=dense)
torch.cuda.synchronize()
