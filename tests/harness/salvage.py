"""Reads what tests/programs/salvage.cu prints."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from harness.job import Job

PROGRAM = "tests/programs/salvage.cu"
PLAIN = {"small": "same", "neighbour": "same", "inside": "same"}
ENABLED = {"enable": "done"}


def outcomes(job: Job) -> dict[str, str]:
    """The last word on each buffer, and on enabling."""
    found = re.findall(r"^(\w+): (.*)$", job.ranks[0].stdout, re.MULTILINE)
    return {name: text for name, text in found if name not in ("state", "free")}


def state_of(job: Job) -> Any:
    return json.loads(re.findall(r"^state: (.*)$", job.ranks[0].stdout, re.MULTILINE)[-1])


def free_mebibytes(job: Job) -> list[int]:
    return [int(text) for text in re.findall(r"^free: (\d+)$", job.stdout, re.MULTILINE)]


def helpers_of(job: Job) -> list[int]:
    found = []
    for pid in job.pids():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/exe").readlink().name == "salvage-helper":
                found.append(pid)
    return found
