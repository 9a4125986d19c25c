"""Finds the machine's own programs, and the sources of those that tests compile."""

import os
from pathlib import Path

from harness.backend import ROOT

SOURCES = ROOT / "tests/process/sources"


def real_program(name):
    """The first of that name on PATH that is not ccache, which writes files of its own and searches PATH again."""
    for folder in os.get_exec_path():
        path = Path(folder, name)
        if os.access(path, os.X_OK) and path.resolve().name != "ccache":
            return str(path)
    raise FileNotFoundError(f"{name} is not on PATH")
