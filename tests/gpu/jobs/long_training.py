"""Trains a small transformer under DDP until the file "stop" appears."""

import itertools
from pathlib import Path

import torch
import torch.distributed as dist
from common import join
from torch import nn

VOCABULARY, WIDTH = 1000, 128

join()
blocks = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2)]
layers = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY)).cuda()
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for step in itertools.count():
    tokens = torch.randint(VOCABULARY, (8, 64), device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 50 == 0:
        print(f"step {step}: loss {loss.item()}")
        stop = torch.tensor([int(Path("stop").exists())], device="cuda")
        dist.all_reduce(stop)
        if stop.item():
            break
dist.destroy_process_group()
