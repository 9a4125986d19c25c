"""Runs incidents with both ncclguard and PyTorch's Flight Recorder on, and prints what each makes of them.

    PYTHONPATH=tests python3 tests/gpu/compare_flight_recorder.py [INCIDENT...]

Flight Recorder gets every help. By itself it dumps only at a time-out or an NCCL error; here every rank dumps while it
hangs or as its script ends, and the analyzer is told when dumps are missing.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import ROOT, Backend, Job, wait_until

DISAGREEMENTS = "tests/scenarios/jobs/disagreements.py"
INCIDENTS: dict[str, tuple[Any, ...]] = {
    "device_fault": (2, "examples/device_fault.py"),
    "reduces_once_less": (3, "examples/collective_mismatch.py"),
    "lone_checkpoint": (3, DISAGREEMENTS, "lone_checkpoint"),
    "uneven_gather": (2, DISAGREEMENTS, "uneven_gather"),
    "mixed_types": (3, DISAGREEMENTS, "mixed_types"),
    "deadlock": (2, "examples/deadlock.py"),
    "skipped_batch": (3, DISAGREEMENTS, "skipped_batch"),
    "rank_died": (3, "examples/rank_died.py"),
    "rank_stalled": (3, "examples/rank_stalled.py"),
    "exception_then_join": (3, DISAGREEMENTS, "exception_then_join"),
}
SETTLE_SECONDS = 6
DUMP_SECONDS = 40  # the first dump imports much of PyTorch
SIDE_BY_SIDE = 10


def request_dumps(job: Job) -> None:
    def all_written() -> bool:
        alive = [number for number, status in enumerate(job.statuses) if status is None]
        return all((job.folder / f"traces/rank_{number}").exists() for number in alive)

    job.open_gate("request")
    with contextlib.suppress(TimeoutError):
        wait_until(all_written, "dumps", DUMP_SECONDS)


def analyze(job: Job) -> str:
    traces = job.folder / "traces"
    dumps = sorted(path.name for path in traces.iterdir())
    if not dumps:
        return f"no rank wrote a dump; their stderr:\n{job.stderr}"
    flags = ["--prefix=rank_", *(["--allow-incomplete-ranks"] if len(dumps) < len(job.ranks) else [])]
    command = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", *flags, str(traces)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    return f"dumps {dumps}, status {result.returncode}\n{result.stdout}"


def compare(name: str) -> str:
    ranks, script, *arguments = INCIDENTS[name]
    backend = Backend("gpu")
    with tempfile.TemporaryDirectory() as folder:
        job = Job(backend, Path(folder, name), timeout=120)
        (job.folder / "traces").mkdir()
        try:
            command = [*backend.command("tests/gpu/jobs/with_flight_recorder.py"), str(ROOT / script), *arguments]
            job.start(command, ranks=ranks, env={"NCCLGUARD_STALL": 2})
            job.wait_for("joined")
            time.sleep(SETTLE_SECONDS)
            report = job.report()
            request_dumps(job)
        finally:
            job.kill()
        return f"=== {name}\n--- ncclguard\n{report.text}--- torchfrtrace\n{analyze(job)}"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(INCIDENTS):
        sys.exit(f"unknown incidents {sorted(unknown)}; choose from {list(INCIDENTS)}")
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        for text in pool.map(compare, sys.argv[1:] or INCIDENTS):
            print(text, flush=True)
