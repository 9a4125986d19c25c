"""With all ranks killed and the nodes' disks gone, the state records on the shared folder give the same verdict."""

import shutil

import pytest

from harness import read_report, wait_until
from harness.expect import POLL_SECONDS

# A rank that waits for its data has no incident, so only its periodic record shows how far it got.
RECORD_PERIOD_SECONDS = 40  # 30 s and the jitter


@pytest.mark.parametrize(
    ("example", "ranks", "kind", "blamed"),
    [
        ("device_fault.py", 2, "device_fault", [1]),
        ("collective_mismatch.py", 3, "collective_mismatch", [2]),
        ("deadlock.py", 2, "deadlock", [0, 1]),
        ("rank_stalled.py", 3, "rank_stalled", [1]),
    ],
    ids=["fault", "mismatch", "deadlock", "stall"],
)
def test_the_state_records_alone_give_the_same_kind_and_ranks(launch, tmp_path, example, ranks, kind, blamed):
    local = tmp_path / "local"
    job = launch(f"examples/{example}", ranks=ranks, env={"NCCLGUARD_LOCAL_DIR": local, "NCCLGUARD_STALL": 2})
    job.wait_for("joined")

    def both_name_it():
        reports = read_report(local), read_report(*job.dossiers.rglob("state.json"))
        return all(report.json and (report.kind, report.ranks) == (kind, blamed) for report in reports)

    timeout = RECORD_PERIOD_SECONDS + job.backend.patience
    wait_until(both_name_it, "the verdict in journals and records", timeout, POLL_SECONDS)
    job.kill()
    shutil.rmtree(local)
    for copy in job.dossiers.rglob("journal"):
        copy.unlink()
    report = job.report()
    assert (report.kind, report.ranks, report.exit_code) == (kind, blamed, 1)
    assert [process["source"] for process in report.json["processes"]] == ["state_record"] * ranks
