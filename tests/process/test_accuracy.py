"""The accuracy benchmark's own workings, over the simulator. Its figures there mean nothing."""

import json
import subprocess
import sys

from harness import BUILD, ROOT


def accuracy(*arguments):
    command = [sys.executable, "-m", "tools.bench.accuracy", "--build", BUILD, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_planted_faults_lie_in_their_windows_and_rescoring_agrees(tmp_path):
    cases = ["beside a collective", "graph replays", "stopped process"]
    measured = accuracy(
        *("--programs", BUILD / "sim/tools/bench/accuracy", "--faults", "5", "--jobs", "2"),
        *(f"--case={case}" for case in cases),
        *("--results", tmp_path / "results", "--archive", tmp_path / "archive"),
    )
    assert measured.returncode == 0, measured.stdout + measured.stderr
    results = [json.loads(line) for line in (tmp_path / "results").read_text().splitlines()]
    assert {result["case"] for result in results} == set(cases)
    assert all(result["in_window"] and result["listed"] for result in results)
    reruns = [result for result in results if result["setting"]]
    assert reruns
    assert all(result["first"] and result["proved"] for result in reruns)
    assert accuracy("--rescore", tmp_path / "archive").stdout == measured.stdout
