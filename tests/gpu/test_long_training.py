"""Five minutes of real training: nothing grows, and nothing is flagged."""

import re
import subprocess
import time
from pathlib import Path

import pytest

from harness.expect import expect_healthy

SECONDS = 300
WARM_UP_SECONDS = 60
MIB = 2**20


def gpu_bytes(pid):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    mebibytes = re.findall(rf"^{pid}, *(\d+)", subprocess.check_output(query, text=True), re.MULTILINE)
    assert mebibytes, "nvidia-smi does not list the rank; it needs the host's process ids"
    return sum(map(int, mebibytes)) * MIB


def usage(job):
    """Each measure, with the growth that counts as flat. Events live in the driver's memory on host and GPU."""
    measures = {"file bytes": (sum(path.stat().st_size for path in job.dossiers.rglob("*") if path.is_file()), 0)}
    for number, rank in enumerate(job.ranks):
        process = Path(f"/proc/{rank.pid}")
        resident = int(re.search(r"RssAnon:\s+(\d+) kB", (process / "status").read_text())[1]) * 1024
        measures[f"rank {number} heap"] = (resident, 8 * MIB)
        measures[f"rank {number} descriptors"] = (len(list((process / "fd").iterdir())), 2)
        measures[f"rank {number} threads"] = (len(list((process / "task").iterdir())), 0)
        measures[f"rank {number} GPU"] = (gpu_bytes(rank.pid), 4 * MIB)
    return measures


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 200)
def test_memory_files_and_events_stay_flat(launch):
    job = launch("tests/gpu/jobs/long_training.py", ranks=2, timeout=SECONDS + 120)
    job.wait_for("step 0:")
    usage(job)  # what cannot be measured fails now, and not after the warm-up
    time.sleep(WARM_UP_SECONDS)
    early = usage(job)
    time.sleep(SECONDS - WARM_UP_SECONDS)
    late = usage(job)
    job.open_gate("stop")
    coverage = expect_healthy(job.wait()).json["coverage"]
    print(early, late, coverage, sep="\n")
    assert [name for name, (value, slack) in late.items() if value - early[name][0] > slack] == []
    assert coverage["untagged"] == 0
    assert coverage["checks"]["output_canary"] > 1000
