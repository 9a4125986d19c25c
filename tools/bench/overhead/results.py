"""What was measured, as JSON lines that are written as they come."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .variants import variant_of

Record = dict[str, Any]


@dataclass
class Results:
    file: Path | None = None
    records: list[Record] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    @staticmethod
    def load(file: Path) -> Results:
        """A last line that was cut short is left out."""
        lines = file.read_text().split("\n")[:-1]
        records = [json.loads(line) for line in lines]
        if not all(isinstance(record, dict) and {"part", "variant"} <= set(record) for record in records):
            raise ValueError(f"{file} holds no results of this benchmark")
        return Results(records=records)

    def add(self, part: str, variant: str, **fields: object) -> None:
        record = {"at": round(time.monotonic() - self.began, 2), "part": part, "variant": variant, **fields}
        self.records.append(record)
        if self.file:
            with open(self.file, "a") as file:
                print(json.dumps(record), file=file)
        if "failure" in record:
            print(f"bench: {describe_failure(record)}", file=sys.stderr)

    def series(self, measure: str, variant: str) -> dict[int, float]:
        """The values of a measure, which is named "part/command/value", by round, as the mean of its processes."""
        part, command, name = measure.split("/")
        rounds = defaultdict(list)
        for record in self.records:
            key = (record["part"], variant_of(record["variant"]), record.get("command"))
            if key == (part, variant, command) and name in record.get("values", {}):
                rounds[record["round"]].append(record["values"][name])
        return {number: statistics.fmean(values) for number, values in rounds.items()}

    def failures(self) -> list[str]:
        return [describe_failure(record) for record in self.records if "failure" in record]


def describe_failure(record: Record) -> str:
    return f"{record['part']}, {record['variant']}, {record['command']}: {json.dumps(record['failure'])}"
