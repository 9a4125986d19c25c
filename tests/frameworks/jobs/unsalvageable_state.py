"""Faults inside SaveAllRanks, and prints what its file holds. Run it with an allocator that cannot be salvaged."""

import contextlib
from pathlib import Path

import torch
import torch.distributed as dist
from handlers.save_all_ranks import SaveAllRanks

dist.init_process_group("gloo")  # with this allocator, PyTorch may fail to make an NCCL group
weights, index = torch.ones(4, 4).cuda(), torch.tensor([99]).cuda()
with contextlib.suppress(RuntimeError), SaveAllRanks(Path()) as rescue:
    rescue.state = {"weights": weights, "step": 3}
    kept = weights[index, index]  # so that this allocator frees nothing after the fault
    torch.cuda.synchronize()
saved = torch.load("rank0.pt")
print("saved:", saved["step"], saved["weights"], saved["lost"], flush=True)
