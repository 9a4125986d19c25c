"""Holds one JSON verdict against the planted truth."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
PAGE_BYTES = 4096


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
    moment: str = "midway"
    address: int | None = None  # of the bad access, if that is to global memory


@dataclass(frozen=True)
class Score:
    first: bool  # the right kernel, stream and line are ranked first
    named: bool  # the verdict names one culprit
    proved: bool
    listed: bool  # the culprit is the one named, or among the candidates
    in_window: bool
    candidates: int
    deciding_setting: str
    kernel: bool  # the verdict has the right kernel, even if it names no launch
    has_pc: bool
    has_address: bool
    wrong: bool  # it names another launch, kernel or address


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


def is_other_node(verdict: Json, truth: Truth) -> bool:
    position = verdict.get("graph", {}).get("position", truth.position)
    return bool(position != truth.position and verdict.get("launches") == 1)


def is_other_address(fault: Json, truth: Truth) -> bool:
    if truth.address is None or fault.get("address") is None:
        return False
    return not 0 <= truth.address - int(fault["address"], 16) < (PAGE_BYTES if fault["address_kind"] == "page" else 1)


def score(verdict: Json, truth: Truth) -> Score:
    if verdict.get("kind") != "device_fault" or verdict.get("ranks") != [0]:
        verdict = {"confidence": verdict.get("confidence")}
    named = "launch" in verdict
    ranked = verdict.get("candidates") or ([verdict] if named else [])
    first = bool(ranked) and is_culprit(verdict if named else ranked[0], truth) and not is_other_node(verdict, truth)
    kernel = re.match(rf"{truth.kernel}\b", verdict.get("kernel") or "") is not None
    fault = verdict.get("fault", {})
    return Score(
        first=first,
        named=named,
        proved=verdict["confidence"] == "proved",
        listed=any(is_culprit(entry, truth) for entry in ranked),
        in_window=any(is_inside(window, truth) for window in verdict.get("windows", [])),
        candidates=len(ranked),
        deciding_setting=verdict.get("deciding_setting", ""),
        kernel=kernel,
        has_pc=fault.get("pc_offset") is not None,
        has_address=fault.get("address") is not None,
        wrong=(named and not first) or (bool(verdict.get("kernel")) and not kernel) or is_other_address(fault, truth),
    )
