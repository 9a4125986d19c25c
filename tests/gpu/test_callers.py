"""Each way to call NCCL runs its share of 10,000 healthy collectives, and then gets a planted fault named."""

from dataclasses import dataclass, field

import pytest

from harness import BUILD, marked
from harness.expect import expect_fault, expect_healthy_then_fault

CPP = "tests/programs/collectives_loop.cu"
TORCH = "tests/gpu/jobs/torch_callers.py"
# Neighbouring tests share the GPU's memory and the cores.
MODEST = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": 1}


@dataclass
class Caller:
    source: str
    collectives: int  # ranks on one GPU take turns, so callers that group their calls take the larger shares
    kernel: str
    markers: tuple = ("fault",)  # the lines that may be named
    command: tuple = ()
    stream: str = "default"
    env: dict = field(default_factory=dict)
    replays: int = 0


def cpp(variant, **options):
    return Caller(CPP, 1500, "update_weight", command=(f"{BUILD}/gpu/{CPP.removesuffix('.cu')}{variant}",), **options)


def torch(name, collectives, kernel, *more_markers, **options):
    return Caller(TORCH, collectives, kernel, (name, *more_markers), (TORCH, name), **options)


CALLERS = {
    "transformers": torch("transformers", 200, "embedding", replays=300),
    "compile": torch("compiled", 200, "triton_", "compiled body", "compiled definition"),
    "jax": Caller("tests/gpu/jobs/jax_caller.py", 300, "fusion|slice", stream="."),
    "triton": Caller("tests/gpu/jobs/triton_caller.py", 300, "store_block"),
    "ddp": torch("ddp", 400, "nll_loss"),
    "fsdp2": torch("fsdp2", 300, "indexSelect|gather"),
    "pipeline": torch("pipeline", 300, "index_elementwise|gather"),
    "all_to_all": torch("all_to_all", 300, "indexSelect|gather"),
    "expandable": torch("expandable", 200, "index|gather", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    "ctypes": Caller("tests/scenarios/jobs/ctypes_caller.py", 1500, "index_elementwise"),
    "cupy": Caller("tests/gpu/jobs/cupy_caller.py", 1500, "store_at"),
    "cpp_static": cpp(""),
    "cpp_shared": cpp("-shared"),
    "cpp_per_thread": cpp("-per-thread", stream="thread"),
}
assert sum(caller.collectives for caller in CALLERS.values()) >= 10_000


@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
def test_no_false_alarm_and_then_a_planted_fault(launch, caller):
    command = caller.command or (caller.source,)
    job = launch(*command, caller.collectives, ranks=2, env={**MODEST, **caller.env}, timeout=200)
    report = expect_healthy_then_fault(job, caller.collectives)
    expect_fault(report, [1], caller.kernel, None, caller.stream)
    assert report.line in [marked(caller.source, marker) for marker in caller.markers]
    assert report.json["coverage"]["replays"] >= caller.replays
