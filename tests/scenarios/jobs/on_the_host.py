"""on_the_host.py CASE: ranks that raise, or keep each other waiting on the host. The last rank is the cause."""

import atexit
import os
import sys
import time
import traceback

import torch
import torch.distributed as dist
from common import join
from support import IS_LAST


def train(steps=6, spoil=None):
    weights = torch.ones(4096, device="cuda")
    for step in range(steps):
        gradients = weights * 0.01
        if spoil:
            spoil(step, gradients)
        dist.all_reduce(gradients)  # [reduce]
        weights -= gradients
    torch.cuda.synchronize()


def hang():
    print("stuck")
    time.sleep(100)  # [hang]


def fail(step, _gradients):
    if IS_LAST and step == 3:
        raise ValueError(f"sample {os.getpid()} is empty")  # [raise]


def all_raise():
    train()
    raise ValueError(f"sample {os.getpid()} is empty")  # [all]


def exit_hangs():
    atexit.register(hang)
    train(spoil=fail)


def finally_hangs():
    try:
        train(spoil=fail)
    finally:
        if IS_LAST:
            hang()


def barrier_in_finally():
    try:
        train(spoil=fail)
    finally:
        print("stuck")
        dist.barrier()
        torch.cuda.synchronize()


def leaves_quietly():
    try:
        train(spoil=fail)
    except ValueError:
        traceback.print_exc()


def gets_past_errors():
    for attempt in (fail, lambda *_: torch.empty(2**38, device="cuda")):
        try:
            attempt(3, None)
        except (ValueError, RuntimeError):
            traceback.print_exc()
        train()


def allocator_retries():
    """As PyTorch's allocator does, it gives back its cached block and asks again."""
    torch.empty(3 << 28, device="cuda")
    try:
        torch.empty(4 << 28, device="cuda")
    except torch.cuda.OutOfMemoryError:
        torch.cuda.empty_cache()
        torch.empty(4 << 28, device="cuda")
    sys.exit(1)


def late():
    train(spoil=lambda step, _: IS_LAST and step == 3 and hang())


def late_to_join():
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    if dist.get_rank() == 0:
        hang()
    train()


def times_out():
    train()
    if IS_LAST:
        hang()
    time.sleep(1)
    raise TimeoutError("monitored barrier: a rank did not arrive")


def all_idle():
    train()
    hang()


def nan_stays(steps=40):
    train(int(steps), lambda step, gradients: IS_LAST and step == 30 and gradients.fill_(float("nan")))


def overflows():
    """As loss scaling does: at the start, now and then, and in the very last step."""
    gradients = torch.ones(4096, device="cuda")
    for step in range(30):
        gradients.fill_(float("nan") if IS_LAST and (step < 8 or step in (20, 29)) else 1)
        dist.all_reduce(gradients)
    torch.cuda.synchronize()


if sys.argv[1] != "late_to_join":
    join()
globals()[sys.argv[1]](*sys.argv[2:])
dist.destroy_process_group()
