"""In a group with a short time-out, the last rank waits for the file "late" before its second all-reduce."""

from datetime import timedelta

import torch
import torch.distributed as dist
from common import join
from support import IS_LAST, await_file

join()
group = dist.new_group(timeout=timedelta(seconds=8))
gradients = torch.ones(1024, device="cuda")
for step in range(4):
    if IS_LAST and step == 1:
        await_file("late")
    dist.all_reduce(gradients, group=group)
    torch.cuda.synchronize()
await_file("never")
