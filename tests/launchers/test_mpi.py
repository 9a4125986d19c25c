"""The real Open MPI and MPICH."""

import pytest

from harness import marked
from harness.expect import await_finding
from launchers.support import ENV, JOBS, MARKS, TRAIN, attempts, expect_verdict, log_of, need

pytestmark = MARKS

OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --tag-output"
MPICH = "mpiexec.mpich -launcher fork -localhost 127.0.0.1 -prepend-rank"


@pytest.mark.parametrize(
    ("mpirun", "variable", "prefix"),
    [(OPEN_MPI, "OMPI_COMM_WORLD_RANK", ",1]<stderr>:"), (MPICH, "PMI_RANK", "[1] ")],
    ids=["open_mpi", "mpich"],
)
def test_two_jobs_in_one_folder(launch, tmp_path, mpirun, variable, prefix):
    need(mpirun.split()[0])
    dossiers = tmp_path / "dossiers"

    def start(culprit):
        guarded = ["ncclguard", "run", "--dir", dossiers, "--", "python3", TRAIN, variable, 3, culprit]
        wrapper = ["sh", "-c", '"$@" || kill -KILL $$', "sh"]  # MPICH ends the others only after a death by signal
        (scratch := tmp_path / str(culprit)).mkdir()
        return launch(*mpirun.split(), "-n", 3, *wrapper, *guarded, shim=False, env={**ENV, "TMPDIR": scratch})

    jobs = {culprit: start(culprit) for culprit in (1, 2)}
    for culprit, job in jobs.items():
        expect_verdict(log_of(job.wait()), rank=culprit)
    assert prefix + "ncclguard: {" in jobs[1].stderr
    found = attempts(dossiers)
    assert sorted(each[1:] for each in found) == [(1, "device_fault", [1], 3), (1, "device_fault", [2], 3)]
    for label, _, _, (culprit,), _ in found:
        assert expect_verdict(dossiers, f"--job={label}", rank=culprit) == label
        assert label.isdigit() == (mpirun == OPEN_MPI)  # MPICH gives no id


@pytest.mark.parametrize(
    ("mpirun", "library"), [(OPEN_MPI, "libmpi.so.40"), (MPICH, "libmpich.so.12")], ids=["open_mpi", "mpich"]
)
def test_a_rank_that_waits_in_mpi_is_the_victim(launch, mpirun, library):
    need(mpirun.split()[0])
    guarded = ["ncclguard", "run", "--stall", 2, "--", "python3", JOBS / "in_mpi.py", library]
    job = launch(*mpirun.split(), "-n", 2, *guarded, shim=False, env=ENV)
    await_finding(job, "rank_stalled", [0], marked(JOBS / "in_mpi.py", "hang"))
