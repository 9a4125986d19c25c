"""Assertions that many scenarios share."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Iterable

from harness.job import Job
from harness.report import Report, read_report
from harness.source import Line
from harness.waiting import wait_until

POLL_SECONDS = 0.5
_OWN_LINE = re.compile(r"^ncclguard\b", re.MULTILINE)


def expect_finding(report: Report, kind: str, ranks: list[int], line: Line | None = None) -> None:
    assert (report.kind, report.ranks) == (kind, ranks)
    assert report.exit_code == 1
    if line:
        assert report.line == line
        assert str(line) in report.text


def expect_fault(report: Report, ranks: list[int], kernel: str, line: Line | None, stream: str = "default") -> None:
    """`kernel` and `stream` are patterns."""
    expect_finding(report, "device_fault", ranks, line)
    assert report.verdict["confidence"] in ("proved", "likely")
    assert re.search(kernel, report.verdict["kernel"] or "")
    assert re.search(stream, report.verdict["stream"] or "")


def expect_mentions(report: Report, *patterns: str | Line) -> None:
    """Each pattern or source line is in the text report, however that is wrapped."""
    assert _unmentioned(report, patterns) == []


def _unmentioned(report: Report, patterns: Iterable[str | Line]) -> list[str]:
    text = " ".join(report.text.split())
    wanted = [pattern if isinstance(pattern, str) else rf"{re.escape(str(pattern))}\b" for pattern in patterns]
    return [pattern for pattern in wanted if not re.search(pattern, text)]


def expect_nothing_found(job: Job, *, even: bool = True) -> Report:
    """Its ranks are `even` unless the test has slowed one down. The simulator's share their cores, and so never are."""
    report = job.report()
    if even and not job.backend.simulated:
        assert "straggler" not in [finding["kind"] for finding in report.json["findings"]]
    assert (report.kind, report.ranks, report.exit_code) == ("none", [], 0)
    assert report.json["coverage"]["ranks_seen"] == len(job.ranks)
    return report


def expect_same_from_log(job: Job, report: Report) -> None:
    """The job's stderr alone gives that verdict."""
    log = job.folder / "job.txt"
    log.write_text(job.stderr)
    logged = read_report(log).verdict
    fields = ("kind", "ranks", "site", "signature", "action")
    assert [logged[field] for field in fields] == [report.verdict[field] for field in fields]


def cancel_when_idle(job: Job, seconds: int = 6) -> Report:
    """Ends a job as a scheduler would, once it has printed "stuck" and stood still that long."""
    job.wait_until(lambda: "stuck" in job.stdout, "the hang")
    await_report(job, lambda report: report.verdict.get("idle_seconds", 0) >= seconds, "a long pause")
    for process in [job.launcher] if job.launcher else job.ranks:
        process.signal(signal.SIGTERM)
    return job.wait().report()


def expect_silence(job: Job) -> None:
    assert not _OWN_LINE.search(job.stderr + job.stdout)


def expect_healthy(job: Job, *, even: bool = True) -> Report:
    """For a job that has ended."""
    assert set(job.statuses) == {0}
    expect_silence(job)
    return expect_nothing_found(job, even=even)


def expect_healthy_then_fault(job: Job, collectives: int) -> Report:
    """For a job that stops at the gate "healthy" after that many collectives a rank. Returns its fault's report."""
    job.reach_gate("healthy")
    calls = collectives * len(job.ranks)

    def all_checked(report: Report) -> bool:
        checks = report.json["coverage"]["checks"]
        # A receive has neither an input nor an output that all ranks share, and may be every second call.
        return bool(checks["extent"] >= calls and checks["input_canary"] + checks["output_canary"] >= calls // 2)

    await_report(job, all_checked, "the checks of all collectives")
    assert expect_nothing_found(job).json["coverage"]["collectives"] >= calls
    expect_silence(job)
    job.open_gate("healthy")
    return await_verdict(job, "device_fault", rank=len(job.ranks) - 1)


def await_verdict(job: Job, kind: str, rank: int | None = None) -> Report:
    """For a job that may hang: waits until the shim speaks, on this rank or any, and the report has this kind."""
    ranks = job.ranks if rank is None else [job.ranks[rank]]
    job.wait_until(lambda: any(_OWN_LINE.search(each.stderr) for each in ranks), "a line from the shim")
    return await_report(job, lambda report: report.kind == kind, f"the verdict {kind}")


def await_finding(
    job: Job, kind: str, ranks: list[int], line: Line | None = None, mentions: Iterable[str | Line] = ()
) -> Report:
    """For a hang. Its report grows as ranks arrive and record their stacks, so all that is expected is awaited."""

    def is_whole(report: Report) -> bool:
        found = (report.kind, report.ranks) == (kind, ranks) and line in (None, report.line)
        return found and not _unmentioned(report, mentions)

    report = await_report(job, is_whole, f"the verdict {kind} for ranks {ranks}")
    expect_finding(report, kind, ranks, line)
    return report


def await_report(job: Job, condition: Callable[[Report], object], what: str = "the verdict") -> Report:
    """For a job that may hang, fail or finish. Until its first rank is armed, there is nothing to read."""

    def read() -> Report | None:
        report = job.report()
        return report if report.json and condition(report) else None

    # A report's text is read before its JSON. The second one's lies between two that meet the condition.
    return wait_until(lambda: read() and read(), what, job.backend.patience, POLL_SECONDS)
