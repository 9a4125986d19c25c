"""Seeded random trials: what runs, and where the fault is planted."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

# In the order of Fault in kernels.cuh, after its kNone.
FAULTS = ("wild read", "wild write", "misaligned", "assert", "assert in helper", "trap", "shared overrun")
KERNELS = 24
SHORTEST_NS = 2_000
LONGEST_CULPRIT_NS = 20_000_000
LONGEST_NEIGHBOUR_NS = 2_000_000
# Of the faults, those that are the kernel's last act: its warps are gone before the GPU stops.
LAST_ACT_SHARE = 0.25


@dataclass(frozen=True)
class Case:
    name: str
    share: int  # trials in each round
    kernels: int = 40  # per stream and step
    streams: int = 1
    collective: bool = False
    dependent: bool = False
    graph: bool = False
    stop: bool = False
    crowd: bool = False
    rerun: bool = False  # with the setting that the report names


CASES = {
    case.name: case
    for case in (
        Case("one busy stream", 5),
        Case("beside a collective", 2, collective=True),
        Case("four busy streams", 2, streams=4, rerun=True),
        Case("dependent launches", 2, dependent=True, rerun=True),
        Case("graph replays", 2, kernels=80, graph=True, rerun=True),
        Case("stopped process", 1, stop=True),
        Case("one crowded core", 1, crowd=True),
    )
}
PYTORCH = "PyTorch program"


@dataclass(frozen=True)
class Kernel:
    stream: int
    kernel: int
    blocks: int
    threads: int
    duration_ns: int


@dataclass(frozen=True)
class Plan:
    name: str
    case: Case
    step: list[Kernel]
    culprit: int  # index into `step`
    fault: str
    fault_ns: int
    fault_block: int
    fault_thread: int
    fault_step: int  # from 1
    all_reduces_before: list[int]  # indices into `step`

    @property
    def ordinal(self) -> int:
        """The faulting launch's place on its stream, from 1."""
        if self.case.graph:
            return self.fault_step
        return (self.fault_step - 1) * self.case.kernels + self.culprit // self.case.streams + 1

    @property
    def seconds_to_fault(self) -> float:
        """At most, on an idle GPU."""
        return self.fault_step * sum(kernel.duration_ns for kernel in self.step) / 1e9

    def text(self, cpu: int) -> str:
        """As plan.cuh reads it. One more step is queued behind the one that faults."""
        case = self.case
        header = (case.streams, self.fault_step + 1, case.dependent, case.graph, case.stop, cpu if case.crowd else -1)
        lines = [" ".join(str(int(value)) for value in header)]
        planted = (FAULTS.index(self.fault) + 1, self.fault_ns, self.fault_block, self.fault_thread, self.fault_step)
        for index, kernel in enumerate(self.step):
            if index in self.all_reduces_before:
                lines.append("all_reduce")
            fault = planted if index == self.culprit else (0,) * len(planted)
            fields = (kernel.stream, kernel.kernel, kernel.blocks, kernel.threads, kernel.duration_ns, *fault)
            lines.append("kernel " + " ".join(map(str, fields)))
        return "\n".join(lines) + "\n"


def random_kernel(rng: random.Random, stream: int, longest_ns: int) -> Kernel:
    duration_ns = round(math.exp(rng.uniform(math.log(SHORTEST_NS), math.log(longest_ns))))
    return Kernel(stream, rng.randrange(KERNELS), rng.choice((1, 2, 4, 8, 16)), rng.choice((32, 64, 128)), duration_ns)


def make_plan(case: Case, seed: int, number: int) -> Plan:
    rng = random.Random(f"{seed} {case.name} {number}")
    count = case.kernels * case.streams
    culprit = rng.randrange(count)
    step = [
        random_kernel(rng, index % case.streams, LONGEST_CULPRIT_NS if index == culprit else LONGEST_NEIGHBOUR_NS)
        for index in range(count)
    ]
    duration_ns = step[culprit].duration_ns
    return Plan(
        name=f"{case.name.replace(' ', '-')}-{number}",
        case=case,
        step=step,
        culprit=culprit,
        fault=FAULTS[(seed + number) % len(FAULTS)],
        fault_ns=duration_ns - 1 if rng.random() < LAST_ACT_SHARE else rng.randrange(duration_ns),
        fault_block=rng.randrange(step[culprit].blocks),
        fault_thread=rng.randrange(step[culprit].threads),
        fault_step=rng.randint(2, 3),
        all_reduces_before=[max(0, culprit - rng.randint(0, 3))] if case.collective else [],
    )


def make_plans(cases: list[Case], seed: int, faults: int) -> list[Plan]:
    """In rounds, so that a run cut short still covers every case."""
    rounds = math.ceil(faults / sum(case.share for case in cases))
    plans = [
        make_plan(case, seed, round_number * case.share + turn)
        for round_number in range(rounds)
        for case in cases
        for turn in range(case.share)
    ]
    return plans[:faults]
