"""Runs tests/programs/failing_shim.cu, during which the shim's own requests fail."""

from __future__ import annotations

import re
import struct
import subprocess
from pathlib import Path

import pytest

from harness.backend import BUILD, SHIM, Backend, built
from harness.dossier import LAUNCHES, Journal, only_folder
from harness.expect import expect_fault
from harness.job import Job
from harness.programs import SOURCES
from harness.source import marked

PROGRAM = "tests/programs/failing_shim.cu"
MODES = {"default": {}, "strict": {"NCCLGUARD_CANARY": "strict"}, "exact": {"NCCLGUARD_TAGS": "exact"}}
NEEDS_PLAIN_HEAP = pytest.mark.unsanitized("address", "thread", reason="replaces malloc, as the sanitizer does")
_TAGGED = 1


def _compile(library: Path, *flags: str | Path) -> Path:
    source = SOURCES / "failing_preload.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-fexceptions", source, "-o", library, *flags, "-ldl"], check=True)
    return library


def build_preload(backend: Backend, folder: Path) -> Path:
    """Only over the simulator can it fail the shim's driver calls."""
    if not backend.simulated:
        return _compile(folder / "libfailing.so")
    driver = _compile(folder / "libown_driver.so", "-DOWN_DRIVER", "-Wl,--no-as-needed", BUILD / "sim/lib/libcuda.so.1")
    return _compile(folder / "libfailing.so", f'-DOWN_DRIVER_PATH="{driver}"')


def behind_shim(preload: Path, mode: str) -> dict[str, str]:
    return {"LD_PRELOAD": f"{built(SHIM)} {preload}", "SKIP_SWEEPS": "1", **MODES[mode]}


def count_of(what: str, job: Job) -> int:
    """The program's count of the shim's "requests", or of the calls that it "staged"."""
    found = re.search(rf"^{what}: (\d+)$", job.ranks[0].stderr, re.MULTILINE)
    assert found
    return int(found[1])


def expect_unharmed(job: Job, plain: list[str]) -> None:
    """`plain` is what each rank prints without the shim."""
    assert set(job.statuses) == {0}
    assert [rank.stdout for rank in job.ranks] == plain


def expect_still_watched(job: Job) -> None:
    """The program's last launch has its event, and is named as the fault."""
    launches = Journal(only_folder(job.dossiers)).records(LAUNCHES)
    _seq, flags = max(struct.unpack_from("<Q34xH", launch) for launch in launches)
    assert flags & _TAGGED
    report = job.report()
    expect_fault(report, [0], "store_at", marked(PROGRAM, "fault"), stream="")
    assert [incident["kind"] for incident in report.json["processes"][0]["incidents"]] == ["fault"]
