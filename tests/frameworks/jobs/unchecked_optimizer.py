"""Faults before, in or after an optimizer's step, without the host waiting in between. Prints the salvage state."""

import json
import sys

import torch

import ncclguard


def read(index):
    return weights[0].detach()[index]


class Faulty(torch.optim.Optimizer):
    def step(self, closure=None, index=None, again=None):
        if closure is not None:
            closure()
        for weight in weights:
            if index is not None and weight is weights[2]:
                read(index)
            weight.data.add_(1)
        if again is not None:
            torch.cuda.synchronize()
            again()


def forward(index):
    read(index)
    for _ in range(80):  # more than lie between two stream writes
        weights[0].detach().mul(2)


def closure():
    forward(bad)


ncclguard.enable_salvage()
weights = [torch.nn.Parameter(torch.ones(8).cuda()) for _ in range(4)]
good, bad = torch.tensor([0]).cuda(), torch.tensor([100]).cuda()
optimizer = Faulty(weights, {})
forward(good)  # loading a kernel later would wait for the GPU
optimizer.step()
torch.cuda.synchronize()
try:
    torch.cuda._sleep(2 * 10**9)
    if sys.argv[1] == "before":
        forward(bad)
        optimizer.step()
    elif sys.argv[1] == "closure":
        optimizer.step(closure)
    elif sys.argv[1] == "closure_again":
        optimizer.step(again=closure)
    elif sys.argv[1] == "inside":
        optimizer.step(index=bad)
    else:
        optimizer.step()
        weights[0].cpu()
        forward(bad)
    torch.cuda.synchronize()
except RuntimeError:
    print(json.dumps(ncclguard.salvage_state()))
