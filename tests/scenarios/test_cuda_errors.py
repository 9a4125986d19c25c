"""CUDA errors that are not sticky, and failed allocations."""

import pytest

from harness import marked, reader
from harness.expect import expect_finding, expect_healthy, expect_mentions, expect_same_from_log, expect_silence

PROGRAM = "tests/programs/passing_errors.cu"


def test_a_refused_launch_that_ends_the_job(run):
    example = "examples/cuda_error.cu"
    job = run(example)
    report = job.report()
    expect_finding(report, "cuda_error", [0], marked(example, "launch"))
    assert (report.verdict["action"], report.verdict["kernel"]) == ("fix_code", "scale_rows(float*)")
    expect_mentions(report, "cuLaunchKernel", "grid 1x70000x1")
    expect_same_from_log(job, report)


def test_an_error_that_a_thread_throws(run):
    job = run(PROGRAM, "thread")
    report = job.report()
    expect_finding(report, "cuda_error", [0], marked(PROGRAM, "thread"))
    expect_mentions(report, "not the main thread")
    expect_same_from_log(job, report)


def test_the_call_that_broke_a_capture_is_named(run):
    job = run(PROGRAM, "capture")
    report = job.report()
    expect_finding(report, "cuda_error", [0], marked(PROGRAM, "breaker"))
    expect_mentions(report, "cuMemAlloc broke a graph capture")
    expect_same_from_log(job, report)


def test_a_refused_launch_that_nobody_checks_is_a_finding(run):
    job = run(PROGRAM, "unchecked")
    expect_silence(job)
    report = job.report()
    assert (job.statuses, report.kind, report.exit_code) == ([0], "none", 0)
    assert [(each["kind"], each["kernel"]) for each in report.json["findings"]] == [("cuda_error", "scale(float*)")]
    assert f"refused to run scale at {marked(PROGRAM, 'unchecked')}" in report.text.splitlines()[0]
    assert "cuda_errors:" in reader("dump", job.dossiers).stdout


def test_errors_that_tuning_provokes_are_no_finding(run):
    assert expect_healthy(run(PROGRAM, "tune")).json["findings"] == []


def test_errors_that_the_job_got_past_do_not_explain_its_end(run):
    job = run(PROGRAM, "tune_then_fail")
    expect_silence(job)
    assert (job.statuses, job.report().kind) == ([1], "unknown")


def test_a_native_program_that_runs_out_of_memory(run):
    job = run(PROGRAM, "allocate")
    report = job.report()
    expect_finding(report, "out_of_memory", [0])
    assert report.verdict["failed_allocation"]["bytes"] == 2**40
    expect_same_from_log(job, report)


def test_a_rank_that_runs_out_of_memory(run):
    example = "examples/out_of_memory.py"
    job = run(example, ranks=2, torchrun=True)
    report = job.report()
    expect_finding(report, "out_of_memory", [1], marked(example, "allocate"))
    memory = report.verdict["memory"]
    assert report.verdict["failed_allocation"]["bytes"] == 2**39
    assert 0 < memory["free_bytes"] <= memory["total_bytes"] - memory["held_bytes"]
    assert (memory["holders"][0]["bytes"], memory["holders"][0]["site"]["line"]) == (
        2**26,
        marked(example, "hold").number,
    )
    expect_same_from_log(job, report)


@pytest.mark.sim
def test_an_allocation_that_was_retried_with_success_is_no_finding(run):
    job = run("tests/scenarios/jobs/on_the_host.py", "allocator_retries", ranks=1, env={"CUDASIM_MEMORY_MB": 6000})
    expect_silence(job)
    assert (job.statuses, job.report().kind) == ([1], "unknown")
    assert "retried_allocation" in reader("dump", job.dossiers).stdout
