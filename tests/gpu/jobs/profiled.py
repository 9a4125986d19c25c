"""Prints the profiler's kernel count for each workload. It stops at a gate on either side of each."""

import json
from pathlib import Path

import torch
from support import gate
from torch.nn import functional


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


def product(dtype):
    (random(512, 256, dtype=dtype) @ random(256, 384, dtype=dtype)).sum().backward()


def fp8_product():
    left, right = (torch.randn(256, 256, device="cuda").to(torch.float8_e4m3fn) for _ in range(2))
    scale = torch.ones((), device="cuda")
    torch._scaled_mm(left, right.t(), scale, scale, out_dtype=torch.bfloat16)


WORKLOADS = {
    "fp32": lambda: product(torch.float32),
    "bf16": lambda: product(torch.bfloat16),
    "fp8": fp8_product,
    "convolution": lambda: functional.conv2d(random(8, 16, 32, 32), random(32, 16, 3, 3)).sum().backward(),
    "attention": lambda: functional.scaled_dot_product_attention(*[random(2, 4, 256, 64)] * 3).sum().backward(),
}

torch.ones(1, device="cuda").item()
for name, workload in WORKLOADS.items():
    gate(f"before-{name}")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(3):
            workload()
        torch.cuda.synchronize()
    profile.export_chrome_trace("trace")
    events = json.loads(Path("trace").read_text())["traceEvents"]
    kernels = [event["name"] for event in events if event.get("cat") == "kernel"]
    print(name, "kernels", sum("ncclguard_" not in kernel for kernel in kernels))
    gate(f"after-{name}")
