"""The workers of one part, and the rounds in which they take turns."""

from __future__ import annotations

import json
import random
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .results import Results
from .serving import Values
from .variants import MAIN, VARIANTS, variant_of
from .workers import CommandError, Worker, WorkerError

# How long a turn may take, and how much longer than the main variants another may take to get ready.
TURN_S, STRAGGLER_S = 10, 6
# The fewest rounds that give an interval.
SPARING_ROUNDS = 6
RELEASE_S = 0.2


@dataclass(frozen=True)
class Part:
    program: list[str]
    commands: list[str]
    variants: tuple[str, ...]
    weight: float  # its share of the time
    main: tuple[str, ...] = MAIN
    sparing: bool = False  # variants other than the main ones sit most rounds out
    footprint: bool = False
    idle: bool = False
    pinned: bool = False
    processes: int = 1  # of each main variant
    rounds: int = 40


class WorkerPool:
    def __init__(self, name: str, part: Part, build: Path, results: Results) -> None:
        self.name, self.part, self.build, self.results = name, part, build, results
        self.workers: dict[str, Worker] = {}
        self.failed: set[tuple[str, str]] = set()

    def start(self, scratch: Path) -> None:
        further = [f"{name}#{count}" for name in self.part.main for count in range(2, self.part.processes + 1)]
        for name in (*self.part.variants, *further):
            variant, folder = VARIANTS[variant_of(name)], scratch / self.name / name
            try:
                self.workers[name] = Worker(self.part.program, self.part.commands, variant, self.build, folder)
            except OSError as error:
                self.fail(name, "start", error)

    def main_and_others(self) -> tuple[list[str], list[str]]:
        main = [name for name in self.workers if variant_of(name) in self.part.main]
        return main, [name for name in self.workers if name not in main]

    def fail(self, variant: str, command: str, why: object) -> None:
        self.failed.add((variant, command))
        self.results.add(self.name, variant, command=command, failure=str(why))

    def dismiss(self, variants: Iterable[str]) -> None:
        leaving = [self.workers.pop(variant) for variant in list(variants) if variant in self.workers]
        for worker in leaving:
            worker.kill()
        for worker in leaving:
            worker.close()

    def ask_all(self, command: str, deadline: float) -> None:
        """Side by side. Whoever fails leaves."""
        for worker in self.workers.values():
            worker.send(command)
        for variants in self.main_and_others():
            for variant in variants:
                try:
                    self.workers[variant].receive(deadline)
                except CommandError as error:
                    self.fail(variant, command, error)
                    self.dismiss([variant])
            deadline = min(deadline, time.monotonic() + STRAGGLER_S)
        self.results.add(self.name, "all", command=command)

    def prepare(self, deadline: float) -> None:
        self.ask_all("prepare", deadline)
        for name, worker in list(self.workers.items()):
            variant = VARIANTS[variant_of(name)]
            if self.part.pinned:
                worker.pin()
            if variant.shim and not any(worker.dossiers.rglob("journal")):
                self.fail(name, "prepare", f"the shim did not start: {worker.last_words()}")
                self.dismiss([name])
            if variant.floor and "floor: started" not in worker.output.read_text(errors="replace"):
                self.fail(name, "prepare", f"the floor's preload saw no launch: {worker.last_words()}")
                self.dismiss([name])

    def ask(self, variant: str, command: str, deadline: float) -> Values | None:
        if variant not in self.workers or (variant, command) in self.failed:
            return None
        try:
            self.workers[variant].send(command)
            return self.workers[variant].receive(min(deadline, time.monotonic() + TURN_S))
        except CommandError as error:
            self.fail(variant, command, error)
            if isinstance(error, WorkerError):
                self.dismiss([variant])
            return None

    def turn(self, variant: str, command: str, number: int, deadline: float) -> None:
        if values := self.ask(variant, command, deadline):
            self.results.add(self.name, variant, command=command, round=number, values=values)

    def take_turns(self, rounds: int, until: float, deadline: float) -> None:
        """The main variants run next to each other, in an order that changes.

        No turn starts that would end after `until` if it took as long as the last time.
        """
        shuffle = random.Random(0).shuffle
        took: dict[tuple[str, str], float] = {}
        for number in range(rounds):
            everyone = not self.part.sparing or (number % 2 == 1 and number < 2 * SPARING_ROUNDS)
            for command in self.part.commands:
                main, others = self.main_and_others()
                groups = [main, others if everyone else []]
                for order in (main, others, groups):
                    shuffle(order)
                for variant in groups[0] + groups[1]:
                    began = time.monotonic()
                    if began + took.get((variant, command), 0) > until:
                        return
                    self.turn(variant, command, number, deadline)
                    took[variant, command] = time.monotonic() - began

    def note_coverage(self) -> None:
        """What the shim watched and skipped, so that a low cost can be told from a check that did not run."""
        name = next((name for name in ("shim", "switched") if name in self.workers), None)
        if name is None:
            return
        command = [str(self.build / "bin/ncclguard"), "report", "--format", "json", str(self.workers[name].dossiers)]
        try:
            report = json.loads(subprocess.run(command, capture_output=True, timeout=TURN_S).stdout)
            self.results.add(self.name, name, coverage=report["coverage"], output=self.workers[name].last_words())
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            self.fail(name, "coverage", error)

    def weigh(self, deadline: float) -> None:
        """Ends the workers but one. A process held as much of the GPU's memory as that one sees come free.

        PyTorch's own pool is left out: it differs by hundreds of MiB between two identical processes.
        """
        self.dismiss(set(self.workers) - set(MAIN))
        time.sleep(RELEASE_S)
        for variant in ("shim", "twin"):
            if variant not in self.workers:
                continue
            worker = self.workers[variant]
            values = {"host_mib": worker.resident_mib(), "files_mib": worker.files_mib()}
            own, before = self.ask(variant, "free", deadline), self.ask("plain", "free", deadline)
            self.dismiss([variant])
            time.sleep(RELEASE_S)
            if own and before and (after := self.ask("plain", "free", deadline)):
                values["gpu_mib"] = after["mib"] - before["mib"] - own.get("pooled_mib", 0)
            self.results.add(self.name, variant, command="footprint", round=0, values=values)
