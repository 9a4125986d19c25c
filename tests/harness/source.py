"""Finds the line that a report should name, by a comment such as `# [fault]` or `// [fault]` at its end."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.backend import ROOT


@dataclass(frozen=True)
class Line:
    file: str  # without its folder
    number: int

    @classmethod
    def of(cls, site: Mapping[str, Any] | None) -> Line | None:
        """The line of a `site` in a JSON report."""
        return cls(Path(site.get("file") or "").name, site.get("line") or 0) if site else None

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def marked(source: str | Path, marker: str) -> Line:
    path = ROOT / source
    comment = re.compile(rf"(#|//) .*\[{re.escape(marker)}\]")
    numbers = [number for number, text in enumerate(path.read_text().splitlines(), 1) if comment.search(text)]
    if len(numbers) != 1:
        raise ValueError(f"{source} has {len(numbers)} lines marked [{marker}], and needs one")
    return Line(path.name, numbers[0])
