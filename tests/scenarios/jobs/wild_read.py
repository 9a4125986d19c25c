"""The last rank reads unmapped memory and sleeps, so that its next collective is the call which meets the error."""

import time

import torch
import torch.distributed as dist
from common import join
from support import Overstated

rank = join()
values = torch.ones(1024, device="cuda")
overstated = torch.as_tensor(Overstated(values.data_ptr()), device="cuda")
window = overstated[-1024:] if rank == dist.get_world_size() - 1 else values

values.add_(1)
total = window.sum()  # [fault]
time.sleep(1)
dist.all_reduce(values)
print(total.item())
dist.destroy_process_group()
