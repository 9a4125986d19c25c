"""A real Slurm with one node."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, wait_until
from launchers.support import ENV, MARKS, PATH, PYTHON, TRAIN, attempts, expect_verdict, need

pytestmark = MARKS
FAULT = "device_fault"

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
MessageTimeout=60
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
EpilogSlurmctld={folder}/epilog
RequeueExit=83,84
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:3
PartitionName=all Nodes=localhost Default=YES
"""

# The controller gives its epilog hardly any environment.
EPILOG = """#!/bin/sh
PATH='{path}' DOSSIER_ROOT='{folder}/dossiers' SLURM_CONF='{folder}/slurm.conf' '{example}'
touch "{folder}/ended.$SLURM_JOB_ID"
"""


class Slurm:
    def __init__(self, launch, folder):
        self.launch, self.folder = launch, folder
        self.dossiers = folder / "dossiers"
        self.env = {**ENV, "SLURM_CONF": folder / "slurm.conf", "NCCLGUARD_DIR": self.dossiers, "TMPDIR": folder}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-2]\n")
        for gpu, device in enumerate(["null", "zero", "full"]):  # any device passes for a GPU
            (folder / f"gpu{gpu}").symlink_to(f"/dev/{device}")
        example = ROOT / "examples/handlers/slurm-epilog"
        (folder / "epilog").write_text(EPILOG.format(path=PATH, folder=folder, example=example))
        (folder / "epilog").chmod(0o700)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)

    def start(self):
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = self.begin("munged", "--foreground", f"--socket={self.folder}/munge.socket", *files)
        munge.wait_until((self.folder / "munge.socket").exists, "munge's socket")
        self.daemons = [munge, self.begin("slurmctld", "-D"), self.begin("slurmd", "-D", "-N", "localhost")]
        self.daemons[-1].wait_until(lambda: self.node() == "idle", "an idle node", interval=0.2)

    def begin(self, *command, **env):
        return self.launch(*command, shim=False, env={**self.env, **env})

    def ask(self, *command):
        env = {name: str(value) for name, value in self.env.items()}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout.strip()

    def node(self):
        return self.ask("sinfo", "--noheader", "--format=%T")

    def batch(self, *arguments, **env):
        """Submits a job, and returns its id and its log."""
        sbatch = self.begin("sbatch", "--parsable", "--output=job.out", *arguments, **env).wait()
        assert sbatch.statuses == [0]
        return sbatch.stdout.strip(), sbatch.folder / "job.out"

    def await_end(self, job):
        wait_until((self.folder / f"ended.{job}").exists, f"the epilog of job {job}", 240)
        (self.folder / f"ended.{job}").unlink()


@pytest.fixture
def slurm(launch):
    need("munged", "slurmctld", "slurmd", "sbatch", "jq")
    with tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True) as short:  # it holds sockets
        Path(short).chmod(0o755)  # munge insists
        cluster = Slurm(launch, Path(short))
        cluster.start()
        yield cluster
        for daemon in cluster.daemons:
            daemon.kill()


def srun(flags, *culprits):
    guarded = f"ncclguard run -- python3 {TRAIN} SLURM_PROCID 3 {' '.join(map(str, culprits))}"
    return ["--ntasks=3", f"--wrap=srun --kill-on-bad-exit {flags} {guarded}"]


def test_two_jobs_and_a_requeue(slurm):
    requeued, labelled_log = slurm.batch(*srun("--label", 2, 1))
    other, plain_log = slurm.batch(*srun("", 1))
    slurm.await_end(requeued)
    assert expect_verdict(labelled_log, rank=2) == requeued
    assert "2: ncclguard: {" in labelled_log.read_text()
    slurm.await_end(other)
    assert expect_verdict(plain_log, rank=1) == other

    def requeue():
        slurm.ask("scontrol", "requeue", requeued)  # refused until the epilog is over
        return "Restarts=1" in slurm.ask("scontrol", "show", "job", requeued)

    wait_until(requeue, "the requeue", interval=0.5)
    slurm.await_end(requeued)
    assert expect_verdict(slurm.dossiers, f"--job={requeued}", rank=1, attempt=2) == requeued
    assert expect_verdict(labelled_log, rank=1, attempt=2) == requeued  # Slurm began that file anew
    assert sorted(attempts(slurm.dossiers)) == [
        (requeued, 1, FAULT, [2], 3),
        (requeued, 2, FAULT, [1], 3),
        (other, 1, FAULT, [1], 3),
    ]


def test_the_example_script_where_srun_starts_torchrun(slurm):
    need(PYTHON)
    script = ROOT / "examples/cluster/train.sbatch"
    job, log = slurm.batch("--nodes=1", "--gres=gpu:3", script, TRAIN, "RANK", 3, 2, PET_LOCAL_ADDR="127.0.0.1")
    slurm.await_end(job)
    assert attempts(slurm.dossiers) == [(job, 1, FAULT, [2], 3)]
    assert expect_verdict(log, rank=2) == job
    assert "\ndevice fault on rank 2 " in log.read_text()
    assert "JobState=FAILED" in slurm.ask("scontrol", "show", "job", job)


def test_the_status_for_a_drain_requeues_the_job(slurm):
    guarded = f"ncclguard run --report --exit-by-action -- srun --kill-on-bad-exit python3 {TRAIN} SLURM_PROCID 3 -1"
    job, log = slurm.batch("--ntasks=3", f"--wrap={guarded}", CUDASIM_INJECT="kernel=indexSelect,nth=2,code=214")
    wait_until(lambda: "Restarts=1" in slurm.ask("scontrol", "show", "job", job), "the requeue", 240, interval=0.2)
    assert "\nhardware on rank" in log.read_text()


def test_the_example_epilog_drains_for_broken_hardware_alone(slurm):
    slurm.await_end(slurm.batch(*srun("", 1))[0])
    assert "drain" not in slurm.node()
    job, _ = slurm.batch(*srun("", -1), CUDASIM_INJECT="kernel=indexSelect,nth=2,code=214")
    slurm.await_end(job)
    assert slurm.ask("sinfo", "--noheader", "--list-reasons", "--format=%E").endswith(f"hardware fault in job {job}")
    assert slurm.node().startswith("drain")
