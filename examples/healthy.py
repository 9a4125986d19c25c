"""Verdict: none. Trains a small model under DDP and prints a digest of its weights.

The argument is the number of steps. With a large one, and SIGTERM to every rank, the verdict is `terminated`.
"""

import hashlib
import sys

import torch
import torch.distributed as dist
from common import join
from torch import nn

rank = join()
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).cuda()
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

torch.manual_seed(1 + rank)
for step in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
    inputs, targets = torch.randn(8, 16, device="cuda"), torch.randn(8, 4, device="cuda")
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item()}", flush=True)

weights = [parameter.tolist() for parameter in model.parameters()]
print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())
dist.destroy_process_group()
