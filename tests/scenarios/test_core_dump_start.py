"""The driver's core dump can hang if NVML is starting at the fault, so NVML starts before any kernel does."""

import pytest

from harness.facts import await_fact


@pytest.mark.parametrize(
    "setting", ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", pytest.param("NCCLGUARD_AUTOPSY", marks=pytest.mark.gpu)]
)
def test_nvml_has_met_the_gpu_before_the_first_launch_returns(run, setting):
    job = run("tests/programs/first_launch.cu", env={setting: 1, "NVMLSIM": "start_ms=200"})
    assert job.statuses == [0]
    await_fact(job, ".memory_size")  # the job has ended, so this looks once
