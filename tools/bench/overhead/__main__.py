"""Measures what the shim and its alternatives cost. Exits 2 if something failed to run; a missed target exits 0."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from .results import Results
from .table import SIZES, tables
from .variants import ALTERNATIVES, MAIN, MODES, PROFILE, VARIANTS
from .worker_pool import Part, WorkerPool

# Of a part's time, what is kept for its last turn and for ending its workers.
CLOSING_SHARE, CLOSING_S = 0.2, 4
# The share of all the time that the workers may take to start.
STARTING_SHARE = 0.4


def all_parts(programs: Path) -> dict[str, Part]:
    host, training = ([sys.executable, "-m", f"{__package__}.{name}"] for name in ("host", "training"))
    brief = [*(f"collective:{size}" for size in SIZES.values()), "chain", "threads:1", "threads:8", "driver-query"]
    everyone, pair = (*MAIN, "floor", *MODES, "salvage", *ALTERNATIVES), ("plain", "sanitizer")
    often = (*MAIN, "floor")
    return {
        "host": Part(host, ["own-launch", "cold-launch", "own-query", "start"], MAIN, 3),
        "native": Part([str(programs / "native")], brief, MAIN + PROFILE + MODES, 6, footprint=True),
        "split": Part(training, ["launch-bound"], ("switched",), 16, ("switched",), pinned=True, rounds=300),
        # The host's speed differs by a few percent between identical processes.
        "launches": Part(
            training, ["launch-bound"], (*often, "salvage"), 30, often, sparing=True, pinned=True, processes=3
        ),
        "training": Part(
            training, ["large", "cnn", "decode"], everyone, 40, often, sparing=True, footprint=True, idle=True
        ),
        "sanitizer": Part(training, ["cnn"], pair, 20, pair),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.overhead", description=__doc__)
    add = parser.add_argument
    add("--part", action="append", choices=list(all_parts(Path())), help="run only this part; repeatable")
    add("--variant", action="append", choices=list(VARIANTS), help="beside plain, twin and shim, only this; repeatable")
    add("--only", action="append", metavar="COMMAND", help="only this workload or command, such as cnn; repeatable")
    add("--deadline", type=float, default=480, metavar="SECONDS", help="for the whole run (default: %(default)s)")
    add("--rounds", type=int, help="the most rounds of a part (default: 40, and 300 for the split)")
    add("--results", type=Path, metavar="FILE", help="a new file, which gets a JSON line as each turn ends")
    add("--table", type=Path, metavar="FILE", help="measure nothing: print the tables of an earlier run's results")
    add("--build", type=Path, default=Path("build"), metavar="FOLDER", help="where the shim and the reader are")
    add("--programs", type=Path, metavar="FOLDER", help="where the native worker is, if not in the build's gpu/")
    return parser.parse_args()


def chosen_parts(arguments: argparse.Namespace, build: Path) -> dict[str, Part]:
    parts = all_parts((arguments.programs or build / "gpu/tools/bench/overhead").resolve())
    parts = {name: part for name, part in parts.items() if name in (arguments.part or parts)}
    known = dict.fromkeys(command for part in parts.values() for command in part.commands)
    if unknown := set(arguments.only or ()) - set(known):
        raise ValueError(f"--only {min(unknown)}: choose from {', '.join(known)}")
    wanted = {*MAIN, "switched", *(arguments.variant or VARIANTS)}
    chosen = {}
    for name, part in parts.items():
        commands = [command for command in part.commands if command in (arguments.only or known)]
        variants = tuple(variant for variant in part.variants if variant in wanted)
        if commands and variants != ("plain",):
            every_round = variants if arguments.variant else part.main
            chosen[name] = replace(part, commands=commands, variants=variants, main=every_round)
    if not chosen:
        raise ValueError("these flags leave nothing to measure")
    return chosen


def run_part(pool: WorkerPool, rounds: int, seconds: float, deadline: float) -> None:
    """A turn that has begun may outlast the part's time, but not the run's."""
    until = time.monotonic() + seconds - min(CLOSING_S, CLOSING_SHARE * seconds)
    pool.prepare(until)
    if pool.part.idle:
        pool.turn("shim", "idle", 0, deadline)
    pool.take_turns(rounds, until, deadline)
    pool.note_coverage()
    if pool.part.footprint:
        pool.weigh(deadline)


def measure(arguments: argparse.Namespace, results: Results) -> None:
    build = arguments.build.resolve()
    for needed in (build / "lib/libncclguard.so", build / "lib/libswitched.so", build / "bin/ncclguard"):
        if not needed.exists():
            raise FileNotFoundError(f"{needed} is missing: run `make all bench-programs`")
    pools = [WorkerPool(name, part, build, results) for name, part in chosen_parts(arguments, build).items()]
    if results.file:
        results.file.touch(exist_ok=False)
    deadline = results.began + arguments.deadline
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, ExitStack() as stack:
        # All start at once, and nothing is timed until all have gone quiet.
        for pool in pools:
            stack.callback(pool.dismiss, pool.workers)
            pool.start(Path(scratch))
        for pool in pools:
            pool.ask_all("hello", results.began + STARTING_SHARE * arguments.deadline)
        for index, pool in enumerate(pools):
            weights = pool.part.weight + sum(later.part.weight for later in pools[index + 1 :] if later.workers)
            try:
                seconds = (deadline - time.monotonic()) * pool.part.weight / weights
                run_part(pool, arguments.rounds or pool.part.rounds, seconds, deadline)
            except (OSError, ValueError) as error:
                pool.fail("all", "run", error)
            pool.dismiss(pool.workers)


def main() -> int:
    arguments = parse_arguments()
    try:
        results = Results.load(arguments.table) if arguments.table else Results(arguments.results)
        if not arguments.table:
            measure(arguments, results)
    except (OSError, ValueError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    print(tables(results))
    for failure in results.failures():
        print(f"\nFailed: {failure}")
    return 2 if results.failures() else 0


if __name__ == "__main__":
    sys.exit(main())
