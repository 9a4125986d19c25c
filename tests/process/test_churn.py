"""Long runs, and things made and destroyed by the thousand, leave the shim's footprint flat and its sight intact."""

import json
import re
import signal

import pytest

from harness import marked, sanitizers
from harness.compare import run_beside_plain
from harness.expect import expect_fault, expect_healthy

PROGRAM = "tests/programs/churn.cu"
FAULT = marked("tests/programs/cases.cuh", "fault")
LAUNCHES_PER_ROUND = 10

# The simulator starts a thread, with a heap and stacks, whenever more of its work overlaps than ever before.
ALLOWED_GROWTH = {"heap_kb": 768, "resident_kb": 6144, "gpu_kb": 0, "files": 1, "threads": 4}
# A sanitizer has a heap of its own and holds freed memory back. A fifth of the rounds is enough for what it looks for.
SHORTEN = 5 if sanitizers.ACTIVE else 1
MEASURED = ("gpu_kb", "files") if sanitizers.ACTIVE else ALLOWED_GROWTH


def expect_flat(job):
    for rank in job.ranks:
        *_, early, late = (json.loads(line) for line in re.findall(r"^footprint (.*)", rank.stdout, re.MULTILINE))
        grown = {name: late[name] - early[name] for name in MEASURED if late[name] - early[name] > ALLOWED_GROWTH[name]}
        assert not grown, f"from {early} to {late}"


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "rounds",
    [10_000 // SHORTEN, pytest.param(1_000_000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)], id="soak")],
)
def test_a_long_run_stays_flat_and_raises_no_alarm(launch, rounds):
    job = launch(PROGRAM, "train", ranks=2, env={"ROUNDS": rounds}, timeout=max(200, rounds / 300))
    job.wait_for("footprint")
    early_bytes = bytes_in(job.dossiers)
    job.reach_gate("trained")
    assert bytes_in(job.dossiers) <= early_bytes
    job.open_gate("trained")
    print(job.wait().stdout)
    expect_flat(job)
    assert job.stdout.count(f"read_counter(counter) = {rounds * LAUNCHES_PER_ROUND}\n") == 2
    coverage = expect_healthy(job).json["coverage"]
    assert coverage["collectives"] == coverage["checks"]["extent"] == 2 * rounds
    assert coverage["kernels"] >= 2 * rounds * LAUNCHES_PER_ROUND


@pytest.mark.parametrize("case", ["streams", "threads", "buffers", "graphs", "communicators", "resets"])
def test_churn_stays_flat_and_a_later_fault_is_still_named(run, case):
    """The shim's table of streams grows until it is full, so that is filled first."""
    job = run(PROGRAM, *dict.fromkeys(["streams", case]), "fault", env={"SHORTEN": SHORTEN}, timeout=200)
    assert job.statuses == [0]
    expect_flat(job)
    expect_fault(job.report(), [0], "store_at", FAULT, stream="")


@pytest.mark.unchecked("leaks", reason="a child has lost the threads that held its parent's memory")
def test_forked_children_end_as_they_would_and_leave_the_parents_journal_alone(launch):
    job = run_beside_plain(launch, PROGRAM, "forks", "fault")
    assert set(re.findall(r"status = (\d+)", job.stdout)) == {"0", str(signal.SIGABRT.value)}
    report = job.report()
    expect_fault(report, [0], "store_at", FAULT, stream="")
    (parent,) = report.json["processes"]
    assert [incident["code"] for incident in parent["incidents"]] == [700]


def test_a_program_that_replaced_another_is_watched_in_its_turn(launch):
    expect_fault(run_beside_plain(launch, PROGRAM, "exec").report(), [0], "store_at", FAULT, stream="")
