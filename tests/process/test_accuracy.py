"""The accuracy benchmark: its own workings over the simulator, and its figures for dossiers from a real GPU."""

import json
import subprocess
import sys
from typing import NamedTuple

import pytest

from harness import BUILD, ROOT


class Figures(NamedTuple):
    trials: int
    first: int  # this and the next two may only rise
    named: int
    proved: int
    candidates: int  # of all the trials together; this may only fall


# By case, and whether it is a rerun with the setting that the first report named.
FLOORS = {
    ("PyTorch program", False): Figures(2, 2, 2, 0, 2),
    ("beside a collective", False): Figures(4, 4, 4, 1, 6),
    ("dependent launches", False): Figures(4, 4, 1, 1, 56),
    ("dependent launches", True): Figures(3, 3, 3, 3, 3),
    ("four busy streams", False): Figures(6, 5, 1, 1, 17),
    ("four busy streams", True): Figures(5, 5, 5, 4, 6),
    ("graph replays", False): Figures(4, 1, 1, 1, 49),
    ("graph replays", True): Figures(3, 3, 3, 3, 3),
    ("one busy stream", False): Figures(4, 4, 4, 1, 4),
    ("one crowded core", False): Figures(7, 7, 6, 1, 17),
    ("stopped process", False): Figures(7, 5, 5, 1, 40),
}
FLOORS_WITH_GRAPHS = {
    ("decoding graph", False): Figures(4, 4, 4, 2, 6),
    ("decoding graph of dependents", False): Figures(2, 2, 0, 0, 18),
    ("decoding graph, one connection", False): Figures(2, 2, 2, 0, 3),
    ("dependent launches", False): Figures(4, 4, 2, 2, 41),
    ("four busy streams", False): Figures(9, 8, 8, 3, 15),
    ("graph of tiny kernels", False): Figures(4, 2, 2, 2, 18),
    ("graph that fills the GPU", False): Figures(4, 4, 4, 2, 6),
}


def accuracy(*arguments):
    command = [sys.executable, "-m", "tools.bench.accuracy", "--build", BUILD, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_planted_faults_lie_in_their_windows_and_rescoring_agrees(tmp_path):
    cases = ["beside a collective", "dependent launches", "graph replays", "stopped process"]
    measured = accuracy(
        *("--programs", BUILD / "sim/tools/bench/accuracy", "--faults", "6", "--jobs", "2"),
        *(f"--case={case}" for case in cases),
        *("--results", tmp_path / "results", "--archive", tmp_path / "archive"),
    )
    assert measured.returncode == 0, measured.stdout + measured.stderr
    results = [json.loads(line) for line in (tmp_path / "results").read_text().splitlines()]
    assert {result["case"] for result in results} == set(cases)
    assert all(result["in_window"] and result["listed"] for result in results)
    assert not any(result["wrong"] for result in results)
    assert all(result["has_address"] for result in results if result["address"])
    reruns = [result for result in results if result["setting"]]
    assert reruns
    assert all(result["first"] and result["proved"] for result in reruns)
    assert accuracy("--rescore", tmp_path / "archive").stdout == measured.stdout


@pytest.mark.parametrize(("archive", "floors"), [("accuracy.tar", FLOORS), ("accuracy-graphs.tar", FLOORS_WITH_GRAPHS)])
def test_the_figures_for_a_real_gpu_have_not_fallen(tmp_path, archive, floors):
    rescored = accuracy("--rescore", ROOT / "tests/fixtures/jobs" / archive, "--results", tmp_path / "results")
    assert rescored.returncode == 0, rescored.stdout + rescored.stderr
    results = [json.loads(line) for line in (tmp_path / "results").read_text().splitlines()]
    assert [result["trial"] for result in results if result["wrong"]] == []
    assert all(result["has_address"] for result in results if result["address"])
    for key, floor in floors.items():
        own = [result for result in results if (result["case"], bool(result["setting"])) == key]
        got = Figures(len(own), *(sum(result[name] for result in own) for name in Figures._fields[1:]))
        assert got.trials == floor.trials
        assert got.first >= floor.first, key
        assert got.named >= floor.named, key
        assert got.proved >= floor.proved, key
        assert got.candidates <= floor.candidates, key
