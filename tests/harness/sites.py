"""Reads every site in a journal, and finds interpreters to record sites with."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.backend import BUILD, ROOT, built
from harness.job import Job

PROBE = BUILD / "lib/libsiteprobe.so"


class Frame(NamedTuple):
    file: str
    line: int
    function: str


@dataclass
class Site:
    name: str
    note: str
    source: str
    chosen: Frame | None
    frames: list[Frame]


def _frame(text: str) -> Frame:
    file, line, function = text.split("\t")
    return Frame(file, int(line), function)


def launches(job: Job, sysroot: Path | str = "", rank: int = 0) -> list[Site]:
    """Threads' stacks follow the launches. A clean exit keeps only the newest of each."""
    (journal,) = job.dossiers.rglob(f"*-p{job.ranks[rank].pid}/journal")
    output = subprocess.run([built(BUILD / "tests/print-sites"), journal, sysroot], capture_output=True, check=True)
    sites = []
    for line in output.stdout.splitlines():
        name, note, source, chosen, *frames, _ = os.fsdecode(line).split("\x1f")
        sites.append(Site(name, note, source, _frame(chosen) if chosen else None, [*map(_frame, frames)]))
    return sites


@functools.cache
def _processor_of(python: Path | str) -> bytes:
    """Empty if it does not start."""
    return subprocess.run([python, "-c", "import os; print(os.uname().machine)"], capture_output=True).stdout


def is_usable(python: Path | str) -> bool:
    """Under an emulator, the machine's own Pythons cannot load what was built."""
    return _processor_of(python) == _processor_of(sys.executable)


def interpreter(version: str) -> str:
    """Skips the test where this machine has no such Python. "3.13t" is a free-threaded one."""
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [
        *ROOT.glob(f".deps/pythons/{version}/bin/{name}"),
        *pyenv.glob(f"versions/*/bin/{name}"),
        shutil.which(name),
    ]
    for path in filter(None, found):
        if is_usable(path):
            return str(path)
    pytest.skip(f"no {name}; tests/callsite/get-pythons installs it")
