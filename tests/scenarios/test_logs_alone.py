"""With the pods gone, stderr alone gives the same kind and rank."""

import pytest

from harness import read_report


def expect_same_from_logs(job, kind):
    job.kill()
    log = job.folder / "job.txt"
    log.write_text(job.stderr)
    whole, logged = job.report(), read_report(log)
    assert whole.ranks
    assert (logged.kind, logged.ranks, logged.exit_code) == (kind, whole.ranks, 1)


def test_a_device_fault(launch):
    job = launch("examples/device_fault.py", ranks=2)
    job.wait_for("ncclguard: {", rank=1)
    expect_same_from_logs(job, "device_fault")


def test_an_nccl_error(launch):
    job = launch("examples/nccl_error.py", ranks=2)
    job.wait_until(lambda: job.ranks[0].status, "rank 0's exit")
    expect_same_from_logs(job, "nccl_error")


@pytest.mark.sim
def test_an_uncorrectable_memory_error(launch):
    job = launch("examples/healthy.cu", ranks=2, rank_env={1: {"CUDASIM_INJECT": "kernel=fill,nth=3,code=214"}})
    job.wait_until(lambda: job.ranks[1].status, "rank 1's exit")
    expect_same_from_logs(job, "hardware")
