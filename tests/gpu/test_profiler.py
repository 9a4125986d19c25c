"""torch.profiler runs under the shim, and is the witness of what ran on the GPU."""

import re

import pytest

from harness.expect import expect_healthy


def test_the_shim_sees_as_many_kernels_as_the_profiler(launch):
    job = launch("tests/gpu/jobs/profiled.py", ranks=1)

    def kernels_at(gate):
        job.reach_gate(gate)
        kernels = job.report().json["coverage"]["kernels"]
        job.open_gate(gate)
        return kernels

    seen = {}
    for name in ("fp32", "bf16", "fp8", "convolution", "attention"):
        before = kernels_at(f"before-{name}")
        seen[name] = kernels_at(f"after-{name}") - before
    expect_healthy(job.wait())
    assert seen == {name: int(count) for name, count in re.findall(r"(\w+) kernels (\d+)", job.stdout)}
    assert min(seen.values()) > 0


@pytest.mark.parametrize("connections", [1, None], ids=["one_connection", "default_connections"])
def test_an_asynchronous_collective_still_overlaps_a_matrix_product(launch, connections):
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": connections}
    plain, guarded = (launch("tests/gpu/jobs/overlap.py", ranks=2, env=env, shim=shim) for shim in (False, True))
    assert "overlapped" in plain.wait().stdout
    assert "overlapped" in guarded.wait().stdout
    expect_healthy(guarded)
