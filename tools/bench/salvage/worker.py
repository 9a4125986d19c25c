"""One run: fills the tensors, faults, salvages them and checks them. The time includes the helper's start."""

from __future__ import annotations

import itertools
import json
import re
import sys
import time
from pathlib import Path

import torch

import ncclguard

# One layer of a transformer of width 4,096, as 4-byte words.
LAYER = [(4096,), *[(4096, 4096)] * 4, (4096,), *[(11008, 4096)] * 3]


def mebibytes(process: Path, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", (process / "status").read_text())
    if found is None:
        sys.exit(f"this system's {process}/status has no {field}")
    return int(found[1]) / 1024


def main() -> None:
    ncclguard.enable_salvage()
    tensors: list[torch.Tensor] = []
    size = 0
    shapes = itertools.cycle(LAYER)
    while size < float(sys.argv[1]) * 1e9:
        tensors.append(torch.randint(2**31, next(shapes), dtype=torch.int32, device="cuda"))
        size += tensors[-1].nbytes
    sums = [tensor.view(torch.int64).sum().item() for tensor in tensors]
    try:
        tensors[0][torch.tensor([10**9], device="cuda")].cpu()
    except RuntimeError:
        pass
    else:
        sys.exit("the bad index raised nothing")

    this = Path("/proc/self")
    before = mebibytes(this, "VmRSS")
    began = time.perf_counter()
    saved = ncclguard.salvage(tensors)
    seconds = time.perf_counter() - began
    job = mebibytes(this, "VmHWM") - before - size / 2**20
    (helper,) = [pid for children in this.glob("task/*/children") for pid in children.read_text().split()]
    memory = {"job_mib": job, "helper_mib": mebibytes(Path("/proc", helper), "VmHWM")}
    if [tensor.view(torch.int64).sum().item() for tensor in saved] != sums:
        sys.exit("the salvaged tensors differ")
    print(json.dumps({"bytes": size, "tensors": len(tensors), "seconds": seconds, **memory}))


if __name__ == "__main__":
    main()
