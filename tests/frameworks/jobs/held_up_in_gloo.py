"""Rank 0 times out on rank 1, which waits in a Gloo barrier until rank 2 sees the file "late"."""

from datetime import timedelta

import torch
import torch.distributed as dist
from common import join
from support import await_file

rank = join()
on_gpus = dist.new_group([0, 1], timeout=timedelta(seconds=8))
on_hosts = dist.new_group([1, 2], backend="gloo")
gradients = torch.ones(1024, device="cuda")
for step in range(2):
    if rank == 2 and step == 1:
        await_file("late")
    if rank != 0:
        dist.barrier(group=on_hosts)
    if rank != 2:
        dist.all_reduce(gradients, group=on_gpus)
        torch.cuda.synchronize()
await_file("never")
