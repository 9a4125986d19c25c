"""Ranks that fall out of step. The argument names the way."""

import signal
import sys
import threading

import torch
import torch.distributed as dist
from common import join
from support import IS_LAST, RANK, WORLD_SIZE, await_file, gate


def lone_checkpoint():
    """Rank 0's extra barrier pairs with the others' end of the epoch, so that its own finds no partner."""
    if RANK == 0:
        dist.barrier()  # [checkpoint barrier]
    dist.barrier()  # [epoch barrier]
    await_file("checkpoint")


def uneven_gather():
    rows = 41 if IS_LAST else 40
    dist.all_gather_into_tensor(torch.zeros(rows * WORLD_SIZE, device="cuda"), torch.ones(rows, device="cuda"))


def mixed_types():
    values = torch.ones(1024, dtype=torch.bfloat16 if IS_LAST else torch.float16, device="cuda")
    dist.all_reduce(values)  # [mixed types]


def skipped_batch():
    gradients = torch.ones(1024, device="cuda")
    for step in range(5):
        try:
            torch.empty(2**40 if IS_LAST and step == 2 else 2**10, dtype=torch.uint8, device="cuda")  # [allocation]
        except torch.cuda.OutOfMemoryError:
            continue
        dist.all_reduce(gradients)
    dist.all_reduce(torch.ones(1, device="cuda"))


def idle_expert():
    """The last rank has no tokens in the fourth step, and leaves out the exchange among the experts."""
    experts = dist.new_group(list(range(WORLD_SIZE)))
    tokens, gradients = torch.ones(1024, device="cuda"), torch.ones(256, device="cuda")
    for step in range(5):
        if step != 3 or not IS_LAST:
            dist.all_reduce(tokens, group=experts)  # [exchange]
        torch.cuda.synchronize()
        dist.all_reduce(gradients)
        torch.cuda.synchronize()


def train_until_exception():
    gradients = torch.ones(1024, device="cuda")
    for step in range(5):
        if IS_LAST and step == 2:
            raise KeyError("labels")  # [raise]
        dist.all_reduce(gradients)
        torch.cuda.synchronize()


def exception_then_destroy():
    try:
        train_until_exception()
    finally:
        dist.destroy_process_group()


def exception_then_join():
    prefetcher = threading.Thread(target=threading.Event().wait)
    prefetcher.start()
    try:
        train_until_exception()
    finally:
        prefetcher.join()


def preempted():
    """The last rank is in Python, where its handler can run. The others wait for it on the GPU."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    gradients = torch.ones(1024, device="cuda")
    dist.all_reduce(gradients)
    torch.cuda.synchronize()
    if IS_LAST:
        gate("batch")
    dist.all_reduce(gradients)
    print("waiting.")
    torch.cuda.synchronize()


join()
globals()[sys.argv[1]]()
torch.cuda.synchronize()
dist.destroy_process_group()
