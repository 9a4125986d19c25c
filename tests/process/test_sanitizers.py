"""A sanitizer's report fails the test that caused it, whichever process made it and however that ended."""

import os
import subprocess
import sys

import pytest

from harness import ROOT, sanitizers
from harness.programs import SOURCES

PLANTED = SOURCES / "planted_faults.py"


@pytest.mark.parametrize(
    ("sanitizer", "test", "words"),
    [
        ("address", "killed", ["heap-buffer-overflow", "plant_address at "]),
        ("address", "ignored", ["detected memory leaks", "main at "]),
        ("undefined", "killed", ["signed-integer-overflow", "planted_faults.c"]),
        ("thread", "killed", ["data race", "plant_thread at "]),
    ],
)
def test_a_planted_fault_fails_its_test(tmp_path, sanitizer, test, words):
    if sanitizer not in sanitizers.ACTIVE:
        pytest.skip(f"needs SANITIZE={sanitizer}")
    command = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/inner", "-p", "no:cacheprovider", "-k", test]
    environment = os.environ | {"PLANT": f"plant_{sanitizer}"}
    result = subprocess.run([*command, PLANTED], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == pytest.ExitCode.TESTS_FAILED, result.stdout
    for part in ("a sanitizer reported", "1 passed, 1 deselected, 1 error", *words):
        assert part in result.stdout
