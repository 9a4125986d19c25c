"""Holds one JSON verdict against the planted truth."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Truth:
    trial: str
    case: str
    fault: str
    setting: str  # empty for the defaults
    kernel: str
    file: str
    line: int
    stream: str  # its handle, or "default"
    ordinal: int | None = None  # unknown in a PyTorch program
    position: int | None = None  # within a graph, whose replay number is `ordinal`
    pytorch_line: int | None = None  # where PyTorch raised its error
    pytorch_message: str = ""


@dataclass(frozen=True)
class Score:
    first: bool  # the right kernel, stream and line are ranked first
    named: bool  # the verdict names one culprit
    proved: bool
    listed: bool  # the culprit is the one named, or among the candidates
    in_window: bool
    candidates: int
    deciding_setting: str


def is_on_stream(entry: Json, truth: Truth) -> bool:
    return truth.stream in (entry.get("stream_handle"), entry.get("stream"))


def is_culprit(entry: Json, truth: Truth) -> bool:
    site = entry.get("site") or {}
    return (
        re.match(rf"{truth.kernel}\b", entry.get("kernel") or "") is not None
        and is_on_stream(entry, truth)
        and (site.get("file", "").rpartition("/")[2], site.get("line")) == (truth.file, truth.line)
    )


def is_inside(window: Json, truth: Truth) -> bool:
    if truth.ordinal is None or not is_on_stream(window, truth):
        return False
    return window["first"] <= truth.ordinal <= window["last"] and (
        truth.position is None
        or any(g["replay"] == truth.ordinal and truth.position in g["positions"] for g in window.get("graphs", []))
    )


def score(verdict: Json, truth: Truth) -> Score:
    if verdict.get("kind") != "device_fault" or verdict.get("ranks") != [0]:
        verdict = {"confidence": verdict.get("confidence")}
    named = "launch" in verdict
    ranked = verdict.get("candidates") or ([verdict] if named else [])
    return Score(
        first=bool(ranked) and is_culprit(verdict if named else ranked[0], truth),
        named=named,
        proved=verdict["confidence"] == "proved",
        listed=any(is_culprit(entry, truth) for entry in ranked),
        in_window=any(is_inside(window, truth) for window in verdict.get("windows", [])),
        candidates=len(ranked),
        deciding_setting=verdict.get("deciding_setting", ""),
    )
