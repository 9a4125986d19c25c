"""Seeded random trials: what runs, and where the fault is planted."""

from __future__ import annotations

import math
import random
from dataclasses import astuple, dataclass

# In the order of Fault in kernels.cuh, after its kNone.
PYTORCH_FAULTS = ("wild read", "wild write", "misaligned", "assert", "assert in helper", "trap", "shared overrun")
FAULTS = (*PYTORCH_FAULTS, "past the end", "use after free")
PAGE_FAULTS = ("wild read", "wild write", "past the end", "use after free")
ACCESSES = (*PAGE_FAULTS, "misaligned", "shared overrun")
# In the order of Moment in kernels.cuh.
MOMENTS = ("midway", "at once", "at once in every thread")
KERNELS = 24
BUFFERS = 8
SHORTEST_NS = 2_000
LONGEST_CULPRIT_NS = 20_000_000
LONGEST_NEIGHBOUR_NS = 2_000_000
# Of the faults, those that are the kernel's last act: its warps are gone before the GPU stops.
LAST_ACT_SHARE = 0.25
# And those that are its first.
AT_ONCE_SHARE = 0.25
# The megabytes that the kernels of one layer read, when a model of 8 billion 16-bit parameters decodes a token.
LAYER = (0.03, 50, 0.03, 0.03, 16, 0.03, 34, 0.03, 235, 0.03, 117)
LAYERS = 32
READ_NS_PER_MEGABYTE = 500  # at most
WEIGHT_BYTES = 16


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
    fills: bool = False  # each kernel has more threads than the GPU holds
    decodes: float = 0  # the share of LAYER that it reads
    one_connection: bool = False
    rerun: bool = False  # with the setting that the report names, if it named no launch


CASES = {
    case.name: case
    for case in (
        Case("one busy stream", 2),
        Case("kernels that fill the GPU", 1, fills=True),
        Case("beside a collective", 1, collective=True),
        Case("four busy streams", 4, streams=4, rerun=True),
        Case("dependent launches", 3, dependent=True, rerun=True),
        Case("decoding graph", 4, graph=True, decodes=1, rerun=True),
        Case("decoding graph, one connection", 1, graph=True, decodes=1, one_connection=True, rerun=True),
        Case("decoding graph of dependents", 1, graph=True, decodes=1, dependent=True, rerun=True),
        Case("graph of tiny kernels", 2, graph=True, decodes=1 / 8, rerun=True),
        Case("graph replays", 1, kernels=80, graph=True, rerun=True),
        Case("graph that fills the GPU", 1, kernels=80, graph=True, fills=True, rerun=True),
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
    buffer: int
    duration_ns: int
    weights: int = 0  # how many it reads

    @property
    def longest_ns(self) -> float:
        waves = math.ceil(self.blocks * self.threads / 100_000)
        return SHORTEST_NS + waves * self.duration_ns + self.weights * WEIGHT_BYTES / 1e6 * READ_NS_PER_MEGABYTE


@dataclass(frozen=True)
class Plan:
    name: str
    case: Case
    step: list[Kernel]
    culprit: int  # index into `step`
    fault: str
    moment: str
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
        return self.fault_step * sum(kernel.longest_ns for kernel in self.step) / 1e9

    def text(self, cpu: int) -> str:
        """As plan.cuh reads it. One more step is queued behind the one that faults."""
        case = self.case
        header = (case.streams, self.fault_step + 1, case.dependent, case.graph, case.decodes > 0)
        timing = (self.seconds_to_fault * 1e6, case.stop, cpu if case.crowd else -1)
        lines = [" ".join(str(int(value)) for value in (*header, *timing))]
        kind = (FAULTS.index(self.fault) + 1, MOMENTS.index(self.moment))
        planted = (*kind, self.fault_ns, self.fault_block, self.fault_thread, self.fault_step)
        for index, kernel in enumerate(self.step):
            if index in self.all_reduces_before:
                lines.append("all_reduce")
            fault = planted if index == self.culprit else (0,) * len(planted)
            fields = (*astuple(kernel), *fault)
            lines.append("kernel " + " ".join(map(str, fields)))
        return "\n".join(lines) + "\n"


def random_kernel(rng: random.Random, case: Case, stream: int, longest_ns: int) -> Kernel:
    duration_ns = round(math.exp(rng.uniform(math.log(SHORTEST_NS), math.log(longest_ns / (10 if case.fills else 1)))))
    blocks = rng.choice((264, 528, 2000) if case.fills else (1, 2, 4, 8, 16))
    threads = 1024 if case.fills else rng.choice((32, 64, 128))
    return Kernel(stream, rng.randrange(KERNELS), blocks, threads, rng.randrange(BUFFERS), duration_ns)


def decoding_step(rng: random.Random, share: float) -> list[Kernel]:
    """Every layer launches the same kernels. Those that read weights fill the GPU."""
    layer = [
        Kernel(0, kernel, *((528, 512) if megabytes > 1 else (4, 128)), rng.randrange(BUFFERS), 0, weights)
        for kernel, megabytes in zip(rng.sample(range(KERNELS), len(LAYER)), LAYER)
        for weights in [round(megabytes * share * 1e6 / WEIGHT_BYTES)]
    ]
    return layer * LAYERS


def make_plan(case: Case, seed: int, number: int) -> Plan:
    rng = random.Random(f"{seed} {case.name} {number}")
    count = len(LAYER) * LAYERS if case.decodes else case.kernels * case.streams
    culprit = rng.randrange(count)
    longest = (LONGEST_CULPRIT_NS if index == culprit else LONGEST_NEIGHBOUR_NS for index in range(count))
    step = (
        decoding_step(rng, case.decodes)
        if case.decodes
        else [random_kernel(rng, case, index % case.streams, longest_ns) for index, longest_ns in enumerate(longest)]
    )
    last_ns = max(step[culprit].duration_ns - 1, 0)
    fault = FAULTS[(seed + number) % len(FAULTS)]
    # An exception on every multiprocessor at once floods the kernel's log, after which the driver was seen to hang.
    at_once = rng.choice(MOMENTS[1:] if fault in PAGE_FAULTS else MOMENTS[1:2])
    return Plan(
        name=f"{case.name.replace(',', '').replace(' ', '-')}-{number}",
        case=case,
        step=step,
        culprit=culprit,
        fault=fault,
        moment=at_once if rng.random() < AT_ONCE_SHARE else MOMENTS[0],
        fault_ns=last_ns if rng.random() < LAST_ACT_SHARE else rng.randint(0, last_ns),
        fault_block=rng.randrange(step[culprit].blocks),
        fault_thread=rng.randrange(step[culprit].threads),
        # By then the shim has thinned a graph's marks, if it is going to.
        fault_step=rng.randint(8, 12) if case.decodes else rng.randint(2, 3),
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
