"""Verdict: collective_mismatch. The last rank's batch lacks one loss, so it reduces once less than the others.

With three ranks or more, the majority tells which one is wrong.
"""

import torch
import torch.distributed as dist
from common import join

rank = join()
names = ["class", "box"] if rank == dist.get_world_size() - 1 else ["class", "box", "mask"]
losses = {name: torch.ones(1, device="cuda") for name in names}
gradients = torch.ones(2**18, device="cuda")

for loss in losses.values():
    dist.all_reduce(loss)  # [loss]
dist.all_reduce(gradients)  # [gradients]
torch.cuda.synchronize()
dist.destroy_process_group()
