"""A job is judged by its own end, whatever helpers and workers it starts."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from harness import READER, marked
from harness.dossier import folders

JOB = "tests/scenarios/jobs/family.py"
pytestmark = pytest.mark.unsanitized("thread", reason="it allows no new thread in the child of a threaded process")


def roles(report):
    return sorted(process["role"] for process in report.json["processes"])


@pytest.mark.parametrize(("start", "ranks"), [("direct", None), ("pipe", 2)])
def test_a_healthy_helper_does_not_hide_the_jobs_fault(run, start, ranks):
    report = run(JOB, "helper", "work", start, "fault", ranks=ranks).report()
    assert (report.kind, report.ranks, report.line) == ("device_fault", [0], marked(JOB, "fault"))


@pytest.mark.parametrize(
    ("how", "start", "ranks"), [("abort", "first", None), ("work_and_abort", "pipe", 2), ("fault", "direct", None)]
)
def test_a_helpers_failure_does_not_condemn_a_healthy_job(run, how, start, ranks):
    report = run(JOB, "helper", how, start, "finish", ranks=ranks).report()
    assert (report.kind, report.exit_code) == ("none", 0)
    assert re.search("^  helper +pid .* had an incident", report.text, re.MULTILINE)
    assert roles(report) == ["bystander", *["member"] * (ranks or 1)]


def test_a_helper_that_became_a_daemon_is_still_a_helper(run, backend):
    job = run(READER, "run", "--report", *backend.command(JOB), "helper", "fault", "daemon", "finish", shim=False)
    assert "device fault on" not in job.stderr
    assert (job.statuses, job.report().kind, len(folders(job.dossiers))) == ([0], "none", 2)


@pytest.mark.parametrize(("then", "kind"), [("give_up", "device_fault"), ("fail", "unknown")])
def test_a_helpers_fault_is_the_cause_unless_the_job_worked_on(run, then, kind):
    assert run(JOB, "helper", "fault", "pipe", then).report().kind == kind


@pytest.mark.parametrize(("method", "then"), [("fork", ""), ("spawn", "work_first")])
def test_the_fault_of_a_pools_worker_is_named(run, method, then):
    report = run(JOB, "pool", method, "fault", then).report()
    assert (report.kind, report.line) == ("device_fault", marked(JOB, "fault"))


def test_a_crash_that_hangs_a_pool_is_named_before_and_after_the_job_is_ended(launch):
    job = launch(JOB, "pool", "fork", "crash")
    job.wait_until(lambda: list(job.dossiers.glob("*/*/summary.txt")), "the crash")
    assert job.report().kind == "host_crash"
    os.killpg(job.ranks[0].pid, signal.SIGTERM)
    assert job.wait().report().kind == "host_crash"


@pytest.mark.parametrize(
    "shape",
    ["pool fork", "pool spawn", "server terminate", "server kill", "server interrupt", "server terminate in_nccl"],
)
def test_a_job_that_stops_its_own_workers_is_healthy(run, store, shape):
    job = run(JOB, *shape.split(), env=store)
    report = job.report()
    assert (job.statuses, report.kind, report.exit_code) == ([0], "none", 0)


def test_a_parent_that_runs_on_after_its_pool_is_healthy(launch):
    job = launch(JOB, "pool", "fork", "", "go_on")
    job.reach_gate("never")
    assert job.report().kind == "none"


def test_a_parent_that_fails_and_stops_its_pool_was_not_ended_from_outside(run):
    report = run(JOB, "pool", "fork", "", "raise").report()
    assert (report.kind, "status 1" in report.verdict["summary"]) == ("unknown", True)


@pytest.mark.parametrize(
    ("arguments", "gate", "send"),
    [
        (["pool", "fork", "", "wait"], "never", os.killpg),
        (["pool", "fork", "", "catch"], "never", os.kill),
        (["server", "when_asked"], "stop", os.kill),
    ],
    ids=["all", "parent without a GPU", "rank 0"],
)
def test_a_job_that_passes_sigterm_on_to_its_workers_is_terminated(launch, store, arguments, gate, send):
    job = launch(JOB, *arguments, env=store)
    job.reach_gate(gate)
    send(job.ranks[0].pid, signal.SIGTERM)
    job.wait_until(lambda: job.statuses != [None], "its end")
    job.kill()
    assert job.report().kind == "terminated"


def test_a_worker_that_somebody_else_killed_died_although_the_server_ends_well(launch, store):
    job = launch(JOB, "server", "when_asked", env=store)
    job.reach_gate("stop")
    worker = int(job.stdout.partition("worker ")[2].split()[0])
    os.kill(worker, signal.SIGKILL)
    job.wait_until(lambda: os.listdir(f"/proc/{worker}/task") == [str(worker)], "the worker's end")
    assert Path(f"/proc/{worker}").exists()  # not yet reaped, so the server still signals it
    job.open_gate("stop")
    report = job.wait().report()
    assert (job.statuses, report.kind, report.ranks) == ([0], "rank_died", [1])


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGUSR1"])
def test_a_wrapper_that_answers_another_signal_with_sigterm_is_terminated(launch, store, name):
    job = launch(JOB, "wrapper", name, env=store)
    job.reach_gate("never")
    job.ranks[0].signal(signal.Signals[name])
    assert (job.wait().statuses, job.report().kind) == ([0], "terminated")


def test_a_hang_that_the_jobs_own_wrapper_ends_is_no_success(run, store):
    job = run(JOB, "wrapper", 7, env=store)
    assert (job.statuses, job.report().exit_code) == ([0], 1)


@pytest.mark.parametrize(("last", "kind"), [("stopped", "none"), ("killed", "rank_died")])
def test_more_workers_than_the_list_holds(run, last, kind):
    assert run(JOB, "many_workers", 70, last).report().kind == kind


def test_a_rank_that_was_killed_before_the_job_killed_the_rest_died(run, store):
    report = run(JOB, "wrapper", "after_a_kill", env=store).report()
    assert (report.kind, report.ranks) == ("rank_died", [1])


@pytest.mark.parametrize("where", ["collective", "host"])
def test_a_helpers_fault_is_not_blamed_for_another_ranks_death(launch, where):
    job = launch(JOB, "peer_dies", where, ranks=2)
    job.wait_until(lambda: job.statuses[1], "the end of rank 1")
    job.ranks[0].signal(signal.SIGTERM)
    report = job.wait().report()
    assert (report.kind, report.ranks) == ("rank_died", [1])


def test_a_job_that_works_past_a_larger_helpers_fault_is_healthy(run):
    report = run(JOB, "evaluation", env={"CUDASIM_DEVICES": 2}).report()
    assert (report.kind, roles(report).count("member"), "had an incident (device_assert" in report.text) == (
        "none",
        1,
        True,
    )


def test_run_with_report_gives_no_clean_bill_to_a_command_that_failed(run, backend):
    script = f"{shlex.join(map(str, backend.command(JOB)))} work; exit 3"
    job = run(READER, "run", "--report", "--", "sh", "-c", script, shim=False)
    assert (job.statuses, job.stderr.startswith("unknown: the command exited with status 3")) == ([3], True)
