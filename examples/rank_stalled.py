"""Verdict: rank_stalled. Rank 1's data stream dries up, and the others wait for it in an all-reduce."""

import queue

import torch
import torch.distributed as dist
from common import join

rank = join()
batches: queue.Queue[int] = queue.Queue()
for number in range(3 if rank == 1 else 10):
    batches.put(number)

for _ in range(10):
    batch = batches.get()  # [wait]
    dist.all_reduce(torch.full((1024,), float(batch), device="cuda"))
    torch.cuda.synchronize()
