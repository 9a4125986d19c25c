"""The driver's core dump can hang if NVML is starting at the fault, so NVML starts before any kernel does."""

import pytest


@pytest.mark.parametrize(
    "setting", ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION", pytest.param("NCCLGUARD_AUTOPSY", marks=pytest.mark.gpu)]
)
def test_nvml_has_met_the_gpu_before_the_first_launch_returns(run, setting):
    job = run("tests/programs/first_launch.cu", env={setting: 1, "NVMLSIM": "start_ms=200"})
    assert job.statuses == [0]
    (journal,) = job.dossiers.rglob("journal")
    assert b".memory_size" in journal.read_bytes()
