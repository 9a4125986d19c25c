"""A few kinds of collective, and a clean end."""

import torch
import torch.distributed as dist
from common import join

join()
values = torch.ones(1024, device="cuda")
dist.all_reduce(values, async_op=True).wait()
dist.broadcast(values, 0)
dist.all_gather_into_tensor(torch.empty(1024 * dist.get_world_size(), device="cuda"), values)
torch.cuda.synchronize()
dist.destroy_process_group()
