"""Runs the reader."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.backend import READER, built
from harness.schema import check_report
from harness.source import Line

_TIMEOUT = 120


def reader(*arguments: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs `ncclguard` with these arguments. The options are those of subprocess.run."""
    command = [str(built(READER)), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT, check=False, **options
    )


@dataclass(frozen=True)
class Report:
    exit_code: int
    text: str = field(repr=False)
    stderr: str
    json: dict[str, Any] = field(repr=False)  # empty where the reader printed none

    @property
    def verdict(self) -> dict[str, Any]:
        assert self.json, f"the reader gave no report (status {self.exit_code}): {self.stderr}"
        verdict: dict[str, Any] = self.json["verdict"]
        return verdict

    @property
    def kind(self) -> str:
        return str(self.verdict["kind"])

    @property
    def ranks(self) -> list[int]:
        return list(self.verdict["ranks"])

    @property
    def line(self) -> Line | None:
        return Line.of(self.verdict["site"])


def read_report(*arguments: str | Path) -> Report:
    """Runs `ncclguard report` on these paths and flags, once for text and once for JSON."""
    text = reader("report", *arguments)
    data = reader("report", "--format", "json", *arguments)
    document = json.loads(data.stdout) if data.stdout.strip() else {}
    if document:
        check_report(document)
    return Report(data.returncode, text.stdout, data.stderr, document)
