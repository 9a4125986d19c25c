"""The results as Markdown tables."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

from ..accuracy.table import markdown
from .estimates import Estimate, estimate, judge, paired
from .results import Results
from .variants import MODES, PROFILE

SIZES = {"4 KB": 4 << 10, "64 KB": 64 << 10, "1 MB": 1 << 20, "25 MB": 25 << 20, "256 MB": 256 << 20}
# Each training workload, and the part that runs it.
TRAINING = {"large": "training", "launch-bound": "launches", "cnn": "training"}
UNITS = {"ms": (" ms", 2), "us": (" us", 2), "ns": (" ns", 0), "percent": ("%", 2), "mib": (" MiB", 1)}
RATIO = operator.truediv


@dataclass(frozen=True)
class Row:
    title: str
    measure: str
    target: float | None = None
    compare: Callable[[float, float], float] | None = operator.sub  # none: the value itself
    base: str = "plain"

    def value(self, results: Results, variant: str) -> Estimate | None:
        return estimate(results.series(self.measure, variant).values())

    def cost(self, results: Results, variant: str) -> Estimate | None:
        if self.compare is None:
            return self.value(results, variant)
        return paired(results.series(self.measure, variant), results.series(self.measure, self.base), self.compare)

    @property
    def unit(self) -> tuple[str, int]:
        return UNITS[self.measure.replace("/", "_").rsplit("_", 1)[1]]

    @property
    def cost_unit(self) -> tuple[str, int]:
        return ("", 3) if self.compare is RATIO else self.unit

    def cell(self, results: Results, variant: str) -> str:
        return show(self.cost(results, variant), *self.cost_unit)


def show(found: Estimate | None, unit: str, digits: int) -> str:
    if found is None:
        return "-"
    spread = f"{found.interval[0]:.{digits}f} to {found.interval[1]:.{digits}f}, " if found.interval else ""
    return f"{found.median:.{digits}f}{unit} ({spread}n={found.samples})"


STEPS = [
    Row(f"step time, {name}", f"{TRAINING[name]}/{name}/ms", target, RATIO)
    for name, target in zip(TRAINING, (1.01, 1.03, 1.01))
]
TIMES = [
    *STEPS,
    Row("8 graph replays of a decoding step", "training/decode/ms", 1.02, RATIO),
    Row("a kernel in a chain of dependent launches", "native/chain/us", 1.01, RATIO),
    *(
        Row(f"added to a collective of {size}, {side}", f"native/collective:{count}/{side.lower()}_us", target)
        for side, target in (("GPU", 5), ("host", 10))
        for size, count in SIZES.items()
    ),
    Row("added to a launch, driver included", "native/threads:1/us"),
    Row("added to a launch, eight threads at once", "native/threads:8/us"),
]
ROWS = [
    *TIMES,
    Row("the shim's own time per launch, cold caches", "host/cold-launch/ns", 400),
    Row("the shim's own time per launch, warm caches", "host/own-launch/ns"),
    Row("added to `cudaEventQuery`, null driver", "host/own-query/ns", 20),
    Row("added to `cudaEventQuery`, real driver", "native/driver-query/ns", 20),
    *(Row(f"poller, {name}", f"{TRAINING[name]}/{name}/poller_percent", 10, None) for name in TRAINING),
    Row("poller, idle", "training/idle/poller_percent", 0.1, None),
    Row("all the shim's threads, idle", "training/idle/threads_percent", None, None),
    *(
        Row(f"added {what}, {program}", f"{part}/footprint/{name}_mib", target, base="twin")
        for part, program in (("training", "PyTorch"), ("native", "C++"))
        for what, name, target in (("host memory", "host", 32), ("GPU memory", "gpu", 16), ("files", "files", 16))
    ),
    Row("added to the start of a process without a GPU", "host/start/ms", 1),
]
SPLIT = [
    Row(title, f"split/launch-bound/{name}_percent", None, None)
    for name, title in {
        "recording": "recording",
        "tags": "tags",
        "guard_bands": "guard bands",
        "all": "all three",
        "noise": "two identical steps",
    }.items()
]


def target_row(row: Row, results: Results) -> list[str]:
    base = row.value(results, row.base)
    unit, digits = row.unit
    return [
        row.title,
        f"{base.median:.{digits}f}{unit}" if base else "-",
        row.cell(results, "shim"),
        "-" if row.base == "twin" else row.cell(results, "twin"),
        "-" if row.target is None else f"{row.target:g}{row.cost_unit[0]}",
        "-" if row.target is None else judge(row.cost(results, "shim"), row.target),
    ]


def alternative_row(title: str, results: Results, variant: str, base: str = "plain", part: str = "") -> list[str]:
    rows = [Row(title, f"{part or TRAINING[name]}/{name}/ms", None, RATIO, base) for name in TRAINING]
    return [title, *(row.cell(results, variant) for row in rows)]


def tables(results: Results) -> str:
    header = ["Measure", "Without the shim", "With it (95% interval)", "Two identical runs", "Target", "Result"]
    modes = [[row.title, *(row.cell(results, mode) for mode in PROFILE + MODES)] for row in TIMES]
    alternatives = [
        alternative_row("ncclguard", results, "shim"),
        alternative_row("salvage enabled, against ncclguard without", results, "salvage", base="shim"),
        alternative_row("`CUDA_LAUNCH_BLOCKING=1`", results, "blocking"),
        alternative_row("Flight Recorder, on against off", results, "plain", base="recorder-off"),
        alternative_row("`TORCH_NCCL_NAN_CHECK=1`", results, "nan-check"),
        alternative_row("compute-sanitizer", results, "sanitizer", part="sanitizer"),
    ]
    return "\n\n".join(
        [
            markdown(header, [target_row(row, results) for row in ROWS]),
            markdown(
                ["Part", "Added to the launch-bound step"],
                [[row.title, row.cell(results, "switched")] for row in SPLIT],
            ),
            markdown(["Measure", *PROFILE, *MODES], modes),
            markdown(["Step time with", *TRAINING], alternatives),
        ]
    )
