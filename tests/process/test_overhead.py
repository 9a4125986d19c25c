"""The overhead benchmark's own workings, over the null driver and the simulator. Its figures there mean nothing."""

import importlib
import json
import operator
import random
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import BUILD, ROOT

# A worker that hangs, dies or refuses a command, depending on its variant.
WORKER = """
import os, time
from tools.bench.overhead.serving import serve
def answer(command):
    if command == "first" and "CUDA_LAUNCH_BLOCKING" in os.environ:
        time.sleep(600)
    if command == "first" and "TORCH_NCCL_NAN_CHECK" in os.environ:
        raise SystemExit("gave up")
    if command == "first" and "TORCH_FR_BUFFER_SIZE" in os.environ:
        raise KeyError("refused")
    return {"ms": 1}
serve(answer)
"""


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(str(ROOT))
    return lambda name: importlib.import_module(f"tools.bench.overhead.{name}")


def bench(*arguments):
    command = [sys.executable, "-m", "tools.bench.overhead", "--build", BUILD, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def cells(table, title):
    return next(line for line in table.splitlines() if line.startswith(f"| {title} |")).strip("| ").split(" | ")


@pytest.mark.parametrize(
    ("count", "interval"), [(1, None), (5, None), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_interval_is_that_of_the_sign_test(module, count, interval):
    found = module("estimates").estimate(range(count, 0, -1))
    assert (found.median, found.interval, found.samples) == ((count + 1) / 2, interval, count)


def test_the_interval_holds_the_median_of_skewed_samples(module):
    draw, estimate = random.Random(1).lognormvariate, module("estimates").estimate
    intervals = [estimate(draw(0, 2) for _ in range(17)).interval for _ in range(2000)]
    assert 0.935 < sum(low <= 1 <= high for low, high in intervals) / len(intervals) < 0.97


def test_pairs_cancel_drift_and_skip_rounds_that_one_side_missed(module):
    paired = module("estimates").paired
    base = {number: 2.0**number for number in range(12)}
    ours = {number: 1.5 * 2.0**number for number in range(1, 20, 2)}
    found = paired(ours, base, operator.truediv)
    assert (found.median, found.interval, found.samples) == (1.5, (1.5, 1.5), 6)
    assert paired({1: 1.0}, {2: 1.0}, operator.sub) is None


@pytest.mark.parametrize(
    ("target", "word"), [(7, "met"), (4, "met, within noise"), (3, "missed, within noise"), (0.5, "missed")]
)
def test_a_target_inside_the_interval_is_not_settled(module, target, word):
    estimates = module("estimates")
    assert estimates.judge(estimates.estimate(range(1, 7)), target) == word


def test_the_table_compares_each_variant_with_its_own_base(module):
    results = module("results").Results()
    for variant, milliseconds in {"plain": 50, "twin": 50, "shim": 51, "recorder-off": 40}.items():
        results.add("training", variant, command="large", round=0, values={"ms": milliseconds})
    table = module("table").tables(results)
    assert cells(table, "step time, large")[1:] == ["50.00 ms", "1.020 (n=1)", "1.000 (n=1)", "1.01", "missed"]
    assert cells(table, "step time, cnn")[-1] == "not measured"
    assert cells(table, "Flight Recorder, on against off")[1] == "1.250 (n=1)"


def test_a_variant_that_hangs_dies_or_refuses_loses_no_other(module, monkeypatch, tmp_path):
    pools, results = module("worker_pool"), module("results").Results()
    variants = ("plain", "shim", "blocking", "nan-check", "recorder-off")
    part = pools.Part([sys.executable, "-c", WORKER], ["first", "second"], variants, 1, main=variants)
    pool = pools.WorkerPool("part", part, BUILD, results)
    monkeypatch.setattr(pools, "TURN_S", 4)
    deadline = time.monotonic() + 120
    pool.start(tmp_path)
    hung = pool.workers["blocking"].process.pid
    try:
        pool.prepare(deadline)
        pool.take_turns(3, deadline, deadline)
    finally:
        pool.dismiss(pool.workers)
    failures = {record["variant"]: record["failure"] for record in results.records if "failure" in record}
    assert len(results.failures()) == 4
    assert "did not start" in failures["shim"]
    assert "no answer in time" in failures["blocking"]
    assert "gave up" in failures["nan-check"]
    assert "refused" in failures["recorder-off"]
    assert len(results.series("part/first/ms", "plain")) == len(results.series("part/second/ms", "recorder-off")) == 3
    assert not Path(f"/proc/{hung}").exists()


def test_a_variants_processes_are_pinned_and_averaged(module, monkeypatch, tmp_path):
    pools, results = module("worker_pool"), module("results").Results()
    monkeypatch.setattr(module("workers"), "CORES", 1)
    worker = WORKER.replace('{"ms": 1}', '{"ms": os.getpid(), "cores": len(os.sched_getaffinity(0))}')
    both = ("plain", "twin")
    part = pools.Part([sys.executable, "-c", worker], ["host"], both, 1, both, pinned=True, processes=3)
    pool, deadline = pools.WorkerPool("part", part, BUILD, results), time.monotonic() + 120
    pool.start(tmp_path)
    pids = [pool.workers[name].process.pid for name in ("twin", "twin#2", "twin#3")]
    try:
        pool.prepare(deadline)
        pool.take_turns(1, deadline, deadline)
    finally:
        pool.dismiss(pool.workers)
    assert results.series("part/host/ms", "twin") == {0: pytest.approx(sum(pids) / 3)}
    assert results.series("part/host/cores", "plain") == {0: 1}


def test_the_split_gives_each_part_what_it_adds(module, monkeypatch):
    split, stages = module("split"), []
    monkeypatch.setattr(split, "switch_to", stages.append)
    times = {"off": 49, "off again": 51, "recording": 52, "tags": 53.5, "all": 54}
    values = split.split_cost(lambda: times[stages[-1]])
    results = module("results").Results()
    results.add("split", "switched", command="launch-bound", round=0, values=values)
    table = module("table").tables(results)
    shown = [cells(table, title)[1] for title in ("recording", "tags", "guard bands", "all three")]
    assert shown == [f"{percent}.00% (n=1)" for percent in (4, 3, 1, 8)]
    assert stages[-1] == "all"


def test_a_slow_turn_is_not_begun_where_it_cannot_end(module, monkeypatch):
    pools, turns = module("worker_pool"), []
    pool = pools.WorkerPool("part", pools.Part([], ["slow"], ("plain",), 1, main=("plain",)), BUILD, None)
    pool.workers["plain"] = None
    monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=lambda: 5 * len(turns)))
    monkeypatch.setattr(pool, "turn", lambda _variant, _command, number, _deadline: turns.append(number))
    pool.take_turns(40, until=17, deadline=18)
    assert turns == [0, 1, 2]


@pytest.mark.unsanitized("address", "thread", reason="the benchmark preloads the shim into Python without a runtime")
def test_a_run_watches_what_it_times_and_its_results_give_the_same_table(tmp_path):
    file = tmp_path / "results"
    only = ["own-launch", "cold-launch", "own-query", "start", "collective:4096", "chain", "threads:8", "driver-query"]
    measured = bench(
        *("--programs", BUILD / "sim/tools/bench/overhead", "--part=host", "--part=native", "--variant=exact"),
        *(f"--only={command}" for command in only),
        *("--rounds=2", "--deadline=280", "--results", file),
    )
    assert measured.returncode == 0, measured.stdout + measured.stderr
    for title in ("the shim's own time per launch, cold caches", "added to a collective of 4 KB, host"):
        assert all("n=2" in cell for cell in cells(measured.stdout, title)[2:4])
    records = [json.loads(line) for line in file.read_text().splitlines()]
    coverage = {record["part"]: record["coverage"] for record in records if "coverage" in record}
    assert coverage["host"]["kernels"] > 1000
    assert sum(coverage["native"]["checks"].values()) > 0
    assert float(cells(measured.stdout, "added files, C++")[2].split()[0]) > 1
    assert bench("--table", file).stdout == measured.stdout

    again = bench("--part=host", "--results", file)
    assert again.returncode == 2
    assert "File exists" in again.stderr
    assert len(file.read_text().splitlines()) == len(records)
