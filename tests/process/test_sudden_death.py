"""SIGKILL at any moment loses no committed record and tears none."""

import random
import shutil
import struct
import subprocess
import time

import pytest

from harness import SHIM, reader, wait_until
from harness.dossier import LAUNCHES, Journal

PROGRAM = "tests/programs/numbered_launches.cu"
LAUNCH = struct.Struct("<Q8xQ40xI8xH6xI")  # seq, ordinal, blocks, threads, shared bytes


def check_launches(journal, returned):
    capacity = journal.section(LAUNCHES)[2]
    ordinals = set()
    for record in journal.records(LAUNCHES):
        seq, ordinal, *shape = LAUNCH.unpack_from(record)
        assert (seq, shape) == (ordinal, [1 + ordinal % 3, 1 + ordinal % 2, ordinal % 32749])
        ordinals.add(ordinal)
    # The launch in progress may have taken the oldest slot.
    assert ordinals >= set(range(max(1, returned + 2 - capacity), returned + 1))


@pytest.mark.parametrize("kills", [40, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_every_journal_opens_and_is_whole(backend, tmp_path, kills):
    chance = random.Random(kills)
    root, counter = tmp_path / "dossiers", tmp_path / "launched"
    env = {**backend.environment(), "LD_PRELOAD": str(SHIM), "NCCLGUARD_DIR": str(root)}

    def launched():
        return int.from_bytes(counter.read_bytes(), "little")

    for _ in range(kills):
        counter.write_bytes(bytes(8))
        # Some die while they arm, and some after the ring has wrapped.
        least = chance.choices([0, 1, 33_000], weights=[4, 15, 1])[0]
        with subprocess.Popen([*backend.command(PROGRAM), counter], env=env) as process:
            try:
                wait_until(lambda least=least: launched() >= least, "launches", interval=0.002)
                time.sleep(chance.uniform(0, 0.02))
            finally:
                process.kill()
        journals = list(root.glob("*/*/journal"))
        assert journals or launched() == 0
        for path in journals:
            check_launches(Journal(path.parent), launched())
            report = reader("report", root)
            assert (report.returncode in (1, 3), report.stderr) == (True, "")
        shutil.rmtree(root, ignore_errors=True)
