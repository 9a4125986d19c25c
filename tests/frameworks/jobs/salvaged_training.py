"""Trains a small language model and prints its losses. It can fault in one forward pass, or resume from a salvage."""

import argparse
import contextlib
import os
from pathlib import Path

import torch
import torch.distributed as dist
from common import join
from handlers.save_all_ranks import SaveAllRanks
from support import IS_LAST, Overstated
from torch import nn
from torch.distributed.fsdp import fully_shard
from training_state import VOCABULARY, all_tensors, local

import ncclguard

BAD_TOKEN, STEPS, FAULT_STEP = 123456, 7, 3

parser = argparse.ArgumentParser()
parser.add_argument("parallel", choices=["ddp", "fsdp"])
parser.add_argument("--fault", choices=["assert", "wild_read"])
parser.add_argument("--each-rank", action="store_true", help="every rank faults, and saves as the README shows")
parser.add_argument("--resume", type=Path)
parser.add_argument("--light", action="store_true", help="for the simulator, whose kernels compute nothing")
options = parser.parse_args()
WIDTH = 64 if options.light else 1536  # a weight then spans expandable segments' mappings


class Scale(nn.Module):
    """In place of a layer that needs cuBLAS."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH))

    def forward(self, hidden):
        return (hidden * self.weight).tanh().sin().cos()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Scale() if options.light else self.block() for _ in range(3))

    @staticmethod
    def block():
        return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, tokens, reads_wild):
        hidden = self.embedding(tokens)
        for number, block in enumerate(self.blocks):
            if reads_wild and number == 1:
                torch.as_tensor(Overstated(hidden.data_ptr()), device="cuda")[2**37 :][:64].rsqrt()
            hidden = hidden + block(hidden)
        return hidden.square().mean()


def live_state():
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def copy_to_host():
    return {name: local(tensor).cpu().clone() for name, tensor in all_tensors(live_state()).items()}


def train_step(tokens, reads_wild=False):
    optimizer.zero_grad()
    loss = model(tokens, reads_wild)
    loss.backward()
    value = loss.item()  # the optimizer's counters on the host never get ahead of the GPU
    optimizer.step()
    return value


def batch_of(step):
    return torch.randint(VOCABULARY, (4, 32), generator=torch.Generator().manual_seed(100 * step + rank))


def resume(saved):
    train_step(batch_of(0).cuda())  # creates the optimizer's state
    with torch.no_grad():
        live = all_tensors(live_state())
        for name, tensor in all_tensors(saved).items():
            local(live[name]).copy_(local(tensor))
    return saved["step"]


def train(first, rescue):
    for step in range(first, STEPS):
        faults = options.fault if step == FAULT_STEP and (IS_LAST or options.each_rank) else None
        batch = batch_of(step)
        if faults == "assert":
            batch[2, 5] = BAD_TOKEN
        batch = batch.cuda()
        if step == FAULT_STEP and options.fault:
            if options.light:  # so that a wrong copy shows
                for tensor in all_tensors(live_state()).values():
                    local(tensor).copy_(torch.randn(local(tensor).shape))
            torch.save(copy_to_host(), f"before{rank}.pt")
        if rescue:
            rescue.state = {**live_state(), "step": step, "batch": batch}
        try:
            print("loss", step, train_step(batch, faults == "wild_read").hex())
        except RuntimeError:
            if options.each_rank:
                saved = ncclguard.salvage({**live_state(), "step": step, "batch": batch})
                torch.save({**saved, "salvage": ncclguard.salvage_state()}, f"rank{rank}.pt")
            raise


os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(not options.light)
rank = join()
torch.manual_seed(1 if options.resume else 0)
model = Model().cuda()
if options.parallel == "ddp":
    model = nn.parallel.DistributedDataParallel(model, init_sync=False)
else:
    for part in [*model.blocks, model]:
        fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
first = resume(torch.load(options.resume / f"rank{rank}.pt")) if options.resume else 0
if options.each_rank:
    ncclguard.enable_salvage()
with SaveAllRanks(Path()) if options.fault and not options.each_rank else contextlib.nullcontext() as rescue:
    train(first, rescue)
dist.destroy_process_group()
