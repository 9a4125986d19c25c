"""Backward passes from two lines in turn."""

import os
import signal

import torch

layer = torch.nn.Linear(64, 64, bias=False, device="cuda")
for _ in range(3):
    first, second = (layer(torch.ones(64, 64, device="cuda")).sum() for _ in range(2))  # [forward]
    first.backward()  # [first]
    second.backward()  # [second]
torch.cuda.synchronize()
os.kill(os.getpid(), signal.SIGKILL)
