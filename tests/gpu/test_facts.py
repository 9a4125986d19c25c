"""Facts that only real NVML and a real PyTorch can confirm."""

import importlib.metadata

import pytest

from harness.expect import expect_mentions
from harness.facts import await_fact


def test_the_xid_of_a_fault_is_recorded_though_the_process_dies_at_once(launch):
    job = launch("tests/programs/facts_steps.cu", "fault")
    job.reach_gate("go")
    await_fact(job, ".xids_watched")
    job.open_gate("go")
    report = job.wait().report()
    assert (report.kind, report.verdict["error"]) == ("device_fault", {"code": 700, "xid": 31})
    expect_mentions(report, r"Xid 31 \(software\)", r"\d+ C\b")


def test_pytorch_and_the_nccl_that_it_shipped_with_are_read(run):
    try:
        requirements = importlib.metadata.requires("torch")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs PyTorch")
    items = run("examples/nccl_error.py", ranks=1).report().verdict["checklist"]
    assert items["pytorch"]["text"].startswith(importlib.metadata.version("torch"))
    assert items["cuda"]["status"] == "ok"
    assert "libnccl.so" in items["nccl"]["text"]
    assert ("PyTorch shipped" in items["nccl"]["text"]) == any("nvidia-nccl" in each for each in requirements)
