"""The harness itself: a leaked process or a lost status would spoil every other test."""

import signal
import tarfile
import threading

import pytest

from harness import archive
from harness.dossier import STEPS
from harness.expect import await_report


def test_each_rank_has_its_own_output_and_status(run):
    job = run("sh", "-c", "echo $NCCL_HOSTID; echo $WORLD_SIZE >&2; exit $RANK", ranks=2, shim=False)
    assert [(rank.stdout, rank.stderr, rank.status) for rank in job.ranks] == [
        ("rank0\n", "2\n", 0),
        ("rank1\n", "2\n", 1),
    ]


def test_a_job_that_overruns_fails_and_is_killed_with_its_descendants(launch):
    job = launch("sh", "-c", "setsid sleep 600 & wait", shim=False, timeout=1)
    with pytest.raises(TimeoutError):
        job.wait()
    assert len(job.pids()) == 2
    job.kill()
    assert job.pids() == []
    assert job.statuses == [-signal.SIGKILL]


@pytest.mark.sim
def test_a_report_is_awaited_from_before_the_first_dossier(launch):
    job = launch(STEPS, "gate=start", "arm", "abort")
    job.reach_gate("start")
    threading.Timer(1, job.open_gate, ["start"]).start()
    assert await_report(job, lambda report: report.kind == "host_crash").exit_code == 1


def test_the_archive_holds_every_test_with_failures_first(tmp_path):
    folder = tmp_path / "test"
    folder.mkdir()
    (folder / "rank0.out").write_text("output")
    (folder / "journal").write_bytes(bytes(100_000))
    archive.save_test(tmp_path, "tests/a.py::good", folder, failed=False)
    archive.save_test(tmp_path, "tests/a.py::worse[1]", folder, failed=True)
    assert archive.assemble(tmp_path, tmp_path / "all.txz") == []
    with tarfile.open(tmp_path / "all.txz") as saved:
        assert saved.getnames() == [
            "failed/a.py_worse_1/rank0.out",
            "passed/a.py_good/rank0.out",
            "failed/a.py_worse_1/journal",
            "passed/a.py_good/journal",
        ]
