"""Plants GPU faults and scores the verdicts. Exits 1 if a verdict broke a promise, 2 if a trial failed to run."""

from __future__ import annotations

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from .archive import Archive, stored_trials
from .plans import CASES, PYTORCH_FAULTS, Plan, make_plan, make_plans
from .scoring import Json, Score, Truth, score
from .table import Result, broken_promises, replay_table, tables
from .trials import Runner, TrialError, read_verdict

TIMED_PAIRS = 3
# With ten processes that make contexts and fault at once, driver 580 was seen to hang.
SIDE_BY_SIDE = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.accuracy", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=414, help="how many to plant, reruns and PyTorch's apart (default: %(default)s)")
    add("--case", action="append", choices=list(CASES), help="run only this case, and no PyTorch program; repeatable")
    add("--jobs", type=int, default=SIDE_BY_SIDE, help="trials that start up side by side (default: %(default)s)")
    add("--deadline", type=float, default=float("inf"), metavar="SECONDS", help="start no trial after this time")
    add("--results", type=Path, metavar="FILE", help="append a JSON line for each trial as it ends")
    add("--archive", type=Path, metavar="FILE", help="keep every dossier and its truth in this tar file")
    add("--rescore", type=Path, metavar="FILE", help="score the dossiers in an archive, which needs no GPU")
    add("--build", type=Path, default=Path("build"), metavar="FOLDER", help="where the shim and the reader are")
    add("--programs", type=Path, metavar="FOLDER", help="where the trial programs are, if not in the build's gpu/")
    return parser.parse_args()


@dataclass
class Tally:
    log: Path | None
    results: list[Result] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    replay_times: dict[str, tuple[float, float]] = field(default_factory=dict)

    def record(self, truth: Truth, verdict: Json, seconds: float | None = None) -> Score:
        result = score(verdict, truth)
        self.results.append((truth, result))
        if self.log:
            line = {**asdict(truth), **asdict(result), "summary": verdict.get("summary"), "seconds": seconds}
            with open(self.log, "a") as log:
                log.write(json.dumps(line) + "\n")
        return result


@dataclass
class Session:
    runner: Runner
    reader: Path
    archive: Archive | None
    tally: Tally
    deadline: float

    def attempt(self, name: str, run: Callable[[Path], Truth]) -> Score | None:
        started = time.monotonic()
        if started > self.deadline:
            self.tally.skipped.append(name)
            return None
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=self.runner.lock.parent) as temporary:
            folder = Path(temporary)
            try:
                truth = run(folder)
            except (TrialError, subprocess.TimeoutExpired) as error:
                self.tally.failures.append(f"{name}: {error}")
                return None
            seconds = round(time.monotonic() - started, 2)
            if self.archive:
                self.archive.add_trial(folder, truth)
            return self.tally.record(truth, read_verdict(self.reader, folder / "dossiers"), seconds)

    def plant(self, plan: Plan, setting: str = "") -> str:
        """Returns the setting with which to run it again, if any."""
        result = self.attempt(plan.name, partial(self.runner.run, plan=plan, setting=setting))
        if sys.stderr.isatty():
            print(f"{len(self.tally.results)} verdicts scored", end="\r", file=sys.stderr)
        return result.deciding_setting if result and plan.case.rerun and not result.named else ""

    def time_replays(self, plan: Plan) -> None:
        """With the GPU to itself, in processes that take turns."""

        def once(guarded: bool) -> float:
            with tempfile.TemporaryDirectory(dir=self.runner.lock.parent) as folder:
                return self.runner.time_replay(Path(folder), plan, guarded)

        try:
            bare, guarded = zip(*[(once(False), once(True)) for _ in range(TIMED_PAIRS)])
        except (TrialError, subprocess.TimeoutExpired) as error:
            self.tally.failures.append(f"timing {plan.case.name}: {error}")
            return
        self.tally.replay_times[plan.case.name] = (median(bare), median(guarded))

    def run_all(self, pool: ThreadPoolExecutor, plans: list[Plan], pytorch_faults: tuple[str, ...]) -> None:
        """Reruns come last, so that a deadline cuts those first."""
        settings = list(pool.map(self.plant, plans))
        programs = [
            pool.submit(self.attempt, "pytorch", partial(self.runner.run_pytorch, fault=fault))
            for fault in pytorch_faults
        ]
        reruns = [pool.submit(self.plant, plan, setting) for plan, setting in zip(plans, settings) if setting]
        for program in programs:
            program.result()
        for rerun in reruns:
            rerun.result()


def measure(arguments: argparse.Namespace, reader: Path, tally: Tally) -> None:
    build = arguments.build.resolve()
    programs = (arguments.programs or build / "gpu/tools/bench/accuracy").resolve()
    shim = build / "lib/libncclguard.so"
    for needed in (shim, reader, programs / "trial"):
        if not needed.exists():
            raise FileNotFoundError(f"{needed} is missing: run `make all gpu-programs`")
    archive = Archive(arguments.archive, programs / "trial") if arguments.archive else None
    cases = [CASES[name] for name in arguments.case or CASES]
    plans = make_plans(cases, arguments.seed, arguments.faults)
    with_pytorch = not arguments.case and importlib.util.find_spec("torch") is not None
    with tempfile.TemporaryDirectory(prefix="accuracy-") as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        lock = Path(scratch, "lock")
        lock.touch()
        session = Session(Runner(shim, programs, lock), reader, archive, tally, time.monotonic() + arguments.deadline)
        for case in cases:
            if case.decodes:
                session.time_replays(make_plan(case, arguments.seed, 0))
        session.run_all(pool, plans, PYTORCH_FAULTS if with_pytorch else ())
    if archive:
        archive.close()


def main() -> int:
    arguments = parse_arguments()
    reader = arguments.build.resolve() / "bin/ncclguard"
    tally = Tally(arguments.results)
    try:
        if arguments.rescore:
            for truth, folder, sysroot in stored_trials(arguments.rescore):
                tally.record(truth, read_verdict(reader, folder / "dossiers", "--sysroot", str(sysroot)))
        else:
            measure(arguments, reader, tally)
    except (OSError, ValueError) as error:
        print(f"accuracy: {error}", file=sys.stderr)
        return 2
    print(tables(tally.results))
    if tally.replay_times:
        print("\n" + replay_table(tally.replay_times))
    broken = broken_promises(tally.results)
    print(f"\n{len(tally.results)} verdicts, reruns included; {len(broken)} broken promises")
    print(f"{len(tally.failures)} trials failed to run; {len(tally.skipped)} were not started before the deadline")
    for line in broken[:20] + tally.failures[:5]:
        print(line)
    return 1 if broken else 2 if tally.failures or not tally.results else 0


if __name__ == "__main__":
    sys.exit(main())
