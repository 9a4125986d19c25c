"""Verdict: rank_died. Rank 1 gets SIGKILL between two steps, as it would when the host runs out of memory."""

import os
import signal
import time

import torch
import torch.distributed as dist
from common import join

rank = join()
gradients = torch.ones(1024, device="cuda")
for step in range(10):
    if rank == 1 and step == 5:
        time.sleep(1)  # loading one batch too many
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(gradients)
    torch.cuda.synchronize()
