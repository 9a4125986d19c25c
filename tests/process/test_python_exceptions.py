"""The exception that ends a process, in each real interpreter."""

import pytest

from harness import ROOT, marked, reader
from harness.expect import await_verdict, expect_finding, expect_healthy, expect_same_from_log
from harness.sites import interpreter

JOB = "tests/process/sources/raises.py"
VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]


def expect_the_exception(report):
    expect_finding(report, "exception", [0], marked(JOB, "raise"))
    assert report.verdict["exception"] == {"type": "ValueError", "message": "no size in the sample"}


def without_own_lines(text):
    return [line for line in text.splitlines() if not line.startswith("ncclguard: ")]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_way_to_end(run, version):
    signatures = set()
    for case in ("train", "own_hook", "exits", "exits_at_once", "prints", "on_thread"):
        job, plain = (run(interpreter(version), ROOT / JOB, case, shim=shim) for shim in (True, False))
        assert (job.statuses, job.stdout) == (plain.statuses, plain.stdout)
        assert without_own_lines(job.stderr) == plain.stderr.splitlines()
        report = job.report()
        expect_the_exception(report)
        assert report.verdict["causes"] == [{"type": "KeyError", "message": "'größe'"}]
        signatures.add(report.verdict["signature"])
    assert len(signatures) == 1


@pytest.mark.parametrize("case", ["in_worker fork", "in_worker spawn", "in_pool"])
def test_in_a_worker(run, case):
    job = run(JOB, *case.split())
    report = job.report()
    assert (report.kind, report.line) == ("exception", marked(JOB, "raise"))
    expect_same_from_log(job, report)


def test_the_handler_runs(run, tmp_path):
    handler = tmp_path / "handler"
    handler.write_text('#!/bin/sh\necho "$NCCLGUARD_EVENT" >>events\n')
    handler.chmod(0o755)
    job = run(JOB, "train", env={"NCCLGUARD_HANDLER": handler})
    assert (job.folder / "events").read_text() == "exception\n"


def test_a_clean_up_that_hangs_is_an_incident(launch):
    job = launch(JOB, "stays", env={"NCCLGUARD_STALL": 2})
    expect_the_exception(await_verdict(job, "exception"))


@pytest.mark.parametrize("case", ["catches", "signalled_while_printing", "idles_after_errors"])
def test_caught_exceptions_are_no_finding(run, case):
    assert expect_healthy(run(JOB, case, env={"NCCLGUARD_STALL": 2})).json["findings"] == []


def test_a_printed_warning_does_not_explain_an_exit(run):
    assert run(JOB, "warns_and_fails").report().kind == "unknown"


def test_arguments_that_a_type_hides_stay_hidden(run):
    verdict = run(JOB, "hides_its_arguments").report().verdict
    assert verdict["exception"]["message"] == "[Errno 2] No such file: 'weights.pt'"
    assert verdict["causes"] == [{"type": "LoginError", "message": ""}]


def test_an_interrupt_is_no_exception(run):
    assert run(JOB, "interrupted").report().kind == "terminated"


def test_its_text_is_masked_and_stays_text(run):
    job = run(JOB, "leaks")
    report = job.report()
    shown = (
        report.text
        + reader("dump", job.dossiers).stdout
        + "".join(line for line in job.stderr.splitlines() if line.startswith("ncclguard"))
    )
    assert "cannot reach" in report.text
    assert ("hunter2secret" in shown, "\x1b" in shown) == (False, False)


def test_a_python_program_without_a_gpu_stays_unwatched(run):
    job = run(JOB, "load")
    assert (job.statuses, job.dossiers.exists(), "ncclguard" in job.stderr.replace(str(ROOT), "")) == (
        [1],
        False,
        False,
    )
