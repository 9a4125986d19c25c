"""Takes steps until a file in its folder says otherwise. Rank 1 obeys `hang` and `fail`, and all obey `stop`.

With --serve, rank 1 hands each step's work to the others, as a server's first rank does.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from common import join
from support import RANK


def load_batch():
    time.sleep(0.02)
    if RANK == 1 and os.path.exists("hang"):
        print("stuck")
        while os.path.exists("hang"):
            time.sleep(0.5)  # [hang]
    if RANK == 1 and os.path.exists("fail"):
        raise ValueError("the shard is empty")  # [fail]


join()
weights = torch.ones(4096, device="cuda")
for step in range(10**6):
    load_batch()
    if "--serve" in sys.argv:
        dist.broadcast(weights, 1)
    gradients = weights * 0.01
    dist.all_reduce(gradients)
    stop = torch.ones(1, device="cuda") * float(os.path.exists("stop"))
    dist.all_reduce(stop)
    if stop.item():  # [item]
        break
    if step == 10:
        print("stepping")
dist.destroy_process_group()
