"""Every rank hits a device assert behind queued all-reduces, catches the error, and prints on or cleans up."""

import argparse
import ctypes
import signal
import sys
import time

import torch
import torch.distributed as dist
from common import join

parser = argparse.ArgumentParser()
parser.add_argument("--light", action="store_true", help="queue small all-reduces behind a sleeping kernel")
parser.add_argument("--captured", action="store_true", help="keep a graph with a collective alive")
parser.add_argument("--only-rank", type=int, help="the other ranks use a good index, and wait for this one")
parser.add_argument("--groups", type=int, default=1)
parser.add_argument("--exit-after", type=float, help="seconds until it cleans up and exits")
parser.add_argument("--no-destroy", action="store_true", help="exit without destroy_process_group()")
parser.add_argument("--status", type=int, default=42)
options = parser.parse_args()
signal.signal(signal.SIGUSR1, lambda *_: print("notified"))

faults = options.only_rank in (join(), None)
groups = [None, *(dist.new_group() for _ in range(options.groups - 1))]
values = torch.zeros(2**10 if options.light else 2**20, dtype=torch.int64, device="cuda")
single = torch.zeros(1, device="cuda")
good, bad = torch.tensor([0], device="cuda"), torch.tensor([int(faults)], device="cuda")
single[good]  # loading the kernel later would drain the queue
for group in groups:
    dist.all_reduce(values, group=group)
if options.captured:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values)
    graph.replay()
    # To the very end: PyTorch 2.16 can crash if a graph and its group are freed at the same moment.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(graph))

try:
    if options.light:
        torch.cuda._sleep(2 * 10**9)
    for _ in range(100):
        dist.all_reduce(values)
    single[bad]  # [fault]
    for group in groups:  # a watchdog meets the error only if it still has work to poll
        dist.all_reduce(values, group=group)
    torch.cuda.synchronize()
except RuntimeError:
    caught = time.monotonic()
    print("caught", caught)
else:
    sys.exit("the bad index raised nothing")

while options.exit_after is None or time.monotonic() < caught + options.exit_after:
    print("alive", time.monotonic())
    time.sleep(0.1)
print("leaving", time.monotonic())
if not options.no_destroy:
    dist.destroy_process_group()
    print("destroyed")
sys.exit(options.status)
