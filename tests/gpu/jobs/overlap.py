"""Rank 0 multiplies matrices while its asynchronous all-reduce waits for rank 1. The profiler tells if they overlap."""

import json
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import join
from support import await_file

rank = join()
gradients = torch.ones(2**20, device="cuda")
matrix = torch.ones(1024, 1024, device="cuda")
result = torch.empty_like(matrix)


def step():
    work = dist.all_reduce(gradients, async_op=True)
    torch.mm(matrix, matrix, out=result)
    return work


step().wait()
torch.cuda.synchronize()
if rank == 0:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        pending = step()
        time.sleep(1)
        Path("queued").touch()
        pending.wait()
        torch.cuda.synchronize()
    profile.export_chrome_trace("trace")
    kernels = [event for event in json.loads(Path("trace").read_text())["traceEvents"] if event.get("cat") == "kernel"]
    ends = {event["name"]: event["ts"] + event["dur"] for event in kernels if "ncclguard_" not in event["name"]}
    (collective_end,) = (end for name, end in ends.items() if "nccl" in name)
    product_end = max(end for name, end in ends.items() if "nccl" not in name)
    print("overlapped" if product_end < collective_end else "held up")
else:
    await_file("queued")
    step().wait()
torch.cuda.synchronize()
dist.destroy_process_group()
