"""A death on the host leaves a dossier, with or without warning."""

import signal

from harness import marked, reader
from harness.expect import expect_mentions


def test_an_uncaught_exception_is_a_host_crash(run):
    program = "examples/host_crash.cu"
    job = run(program)
    assert job.statuses == [-signal.SIGABRT]
    report = job.report()
    assert (report.kind, report.exit_code) == ("host_crash", 1)
    assert report.line == marked(program, "throw")
    expect_mentions(report, "std::runtime_error", "the vocabulary file is empty")


def test_the_journals_of_killed_ranks_read_whole(launch):
    steps = 10
    job = launch("examples/healthy.py", 10**9, ranks=2)
    job.wait_for(f"step {steps}:")
    job.kill()
    assert job.statuses == [-signal.SIGKILL] * 2
    report = job.report()
    assert report.stderr == ""
    assert report.kind != "none"
    assert [(process["source"], process["damage"]) for process in report.json["processes"]] == [("journal", None)] * 2
    assert report.json["coverage"]["ranks_seen"] == 2
    assert report.json["coverage"]["collectives"] >= 2 * steps
    assert reader("dump", job.dossiers).stdout.count("healthy.py") >= 2 * steps
