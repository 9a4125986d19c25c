"""What the PyTorch examples share."""

import os

import torch
import torch.distributed as dist


def join() -> int:
    """Selects this rank's GPU, joins the job that a launcher started, and returns the rank."""
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl")
    dist.all_reduce(torch.zeros(1, device="cuda"))  # NCCL connects at first use
    torch.cuda.synchronize()
    print("joined", flush=True)
    return int(dist.get_rank())
