"""The results as Markdown tables."""

from __future__ import annotations

from collections.abc import Iterable

from .plans import ACCESSES, CASES, PYTORCH
from .scoring import Score, Truth

Result = tuple[Truth, Score]


def share(flags: Iterable[bool]) -> str:
    values = list(flags)
    return f"{sum(values)}/{len(values)} ({100 * sum(values) / len(values):.0f}%)" if values else ""


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def case_row(case: str, results: list[Result]) -> list[str]:
    scores = [score for truth, score in results if not truth.setting]
    return [
        case,
        share(score.named for score in scores),
        share(score.first for score in scores),
        share(score.kernel for score in scores if score.has_pc),
        share(score.has_address for truth, score in results if not truth.setting and truth.fault in ACCESSES),
        str(sum(score.wrong for score in scores)),
        str(sum(score.proved for score in scores)),
        str(max((score.candidates for score in scores), default=0)),
        share(score.first for truth, score in results if truth.setting),
    ]


def pytorch_row(truth: Truth, score: Score) -> list[str]:
    return [
        truth.fault,
        truth.pytorch_message,
        "yes" if truth.kernel in truth.pytorch_message else "no",
        "yes" if truth.pytorch_line == truth.line else "no",
        "yes" if score.first else "no",
    ]


def replay_table(times: dict[str, tuple[float, float]]) -> str:
    """`times` are in microseconds, without the shim and with it."""
    rows = [[case, f"{bare / 1000:.2f} ms", f"{guarded / bare:.3f}"] for case, (bare, guarded) in times.items()]
    return markdown(["Case", "A replay without the shim", "With it"], rows)


def broken_promises(results: list[Result]) -> list[str]:
    broken = []
    for truth, score in results:
        trial = f"{truth.trial} ({truth.fault}) {truth.setting}".strip()
        if score.proved and not score.first:
            broken.append(f"{trial}: a proved verdict is wrong")
        if not score.listed and not score.in_window:
            broken.append(f"{trial}: the culprit is neither a candidate nor inside a window")
    return broken


def tables(results: list[Result]) -> str:
    by_case = {case: [result for result in results if result[0].case == case] for case in (*CASES, PYTORCH)}
    header = ["Case", "Named", "Ranked first", "Kernel, where there is a PC", "Address", "Named wrongly", "Proved"]
    header += ["Most candidates", "Rerun"]
    text = markdown(header, [case_row(case, found) for case, found in by_case.items() if found])
    if by_case[PYTORCH]:
        header = ["Fault", "PyTorch's error", "Names the kernel", "Raised at the line", "ncclguard has both"]
        text += "\n\n" + markdown(header, [pytorch_row(*result) for result in by_case[PYTORCH]])
    return text
