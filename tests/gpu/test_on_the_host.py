"""Failures that begin on the host, and their harmless look-alikes, with the real PyTorch."""

import shutil

import pytest

from harness import marked
from harness.expect import (
    cancel_when_idle,
    expect_finding,
    expect_healthy,
    expect_mentions,
    expect_same_from_log,
    expect_silence,
)

JOB = "tests/gpu/jobs/torch_on_the_host.py"
ENV = {"GLOO_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_COMPILE_THREADS": 2}


@pytest.mark.parametrize("case", ["gloo", "gloo_work", "store"])
def test_a_rank_that_waits_on_the_host_is_the_victim(launch, case):
    report = cancel_when_idle(launch(JOB, case, ranks=2, env=ENV), 7)
    expect_finding(report, "rank_stalled", [0], marked(JOB, "hang"))


def test_so_is_one_that_times_out_in_gloo(run):
    report = run(JOB, "gloo", 3, ranks=2, torchrun=True, env=ENV).report()
    expect_finding(report, "rank_stalled", [0], marked(JOB, "hang"))


def test_a_graph_that_holds_up_the_teardown(launch):
    report = cancel_when_idle(launch(JOB, "teardown", ranks=2))
    expect_finding(report, "deadlock", [0, 1], marked(JOB, "teardown"))
    assert report.verdict["action"] == "fix_code"
    expect_mentions(report, marked(JOB, "captured"))


def test_an_exception_in_a_data_loaders_worker(run):
    job = run(JOB, "loader")
    report = job.report()
    expect_finding(report, "exception", [0], marked(JOB, "corrupt"))
    expect_mentions(report, "JSONDecodeError")
    expect_same_from_log(job, report)


@pytest.mark.alone
def test_expandable_segments_get_the_true_size(run):
    report = run(JOB, "too_large", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}).report()
    expect_finding(report, "out_of_memory", [0], marked(JOB, "too_large"))
    assert report.verdict["failed_allocation"]["bytes"] == 2**39


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_fault_in_compiled_code_gets_the_models_line_on_any_machine(run, tmp_path, mode):
    job = run(JOB, "compiled", mode, env={**ENV, "TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"})
    shutil.rmtree(tmp_path / "cache")
    report = job.report()
    expect_finding(report, "device_fault", [0], marked(JOB, "compiled"))
    assert report.verdict["kernel"].startswith("triton_")
    if mode == "default":  # a state record has no room for a graph's nodes
        expect_same_from_log(job, report)


@pytest.mark.parametrize(
    ("case", "ranks"), [("autotuning", 1), ("loss_scaling", 2), ("batch_search", 1), ("long_checkpoint", 2)]
)
def test_no_false_alarm(run, case, ranks):
    assert expect_healthy(run(JOB, case, ranks=ranks, env=ENV, timeout=150)).json["findings"] == []


def test_an_idle_server_is_no_stall(launch):
    job = launch(JOB, "idle_server", ranks=2, env={**ENV, "NCCLGUARD_STALL": 3})
    report = cancel_when_idle(job, 7)
    expect_silence(job)
    assert {each.kind for each in job.reports if each.json} == {"none", "terminated"}
    assert (report.kind, report.verdict["action"]) == ("terminated", "retry")
