"""A real Ray cluster that was started without the shim."""

import json
import re
import tempfile
from pathlib import Path

import pytest

from harness import SHIM
from launchers.support import ENV, INSTALLED, JOBS, MARKS, PYTHON, attempts, expect_verdict, log_of, need

pytestmark = MARKS

STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": 0,
    "RAY_USAGE_STATS_REPORT_URL": "none",  # else Ray reports that statistics are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # else 127.0.0.1 is replaced by the address that routes to the internet
}
PATIENCE = {
    "RAY_agent_register_timeout_ms": 200_000,
    "RAY_worker_register_timeout_seconds": 200,
    "RAY_health_check_failure_threshold": 100,
    "RAY_NUM_REDIS_GET_RETRIES": 200,
    "RAY_enable_worker_prestart": 0,
}
# Ray gives its agents only seconds to choose ports of their own.
FLAGS = """--head --block --node-ip-address=127.0.0.1 --port=6379 --min-worker-port=0 --max-worker-port=0
    --runtime-env-agent-port=6380 --dashboard-agent-grpc-port=6381 --metrics-export-port=6382
    --no-monitor --disable-usage-stats --include-dashboard=false
    --num-cpus=3 --num-gpus=0 --object-store-memory=80000000"""
NO_ACCELERATORS = json.dumps(dict.fromkeys(["TPU", "HPU", "NPU", "RBLN", "neuron_cores"], 0))
# As if srun had started the cluster's node.
SRUN = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_LOCALID": 0}


def start_head(launch, flags, env):
    """The raylet waits for its Python agent only so long, and no setting changes that. A busy machine may miss it."""
    for _ in range(3):
        head = launch("ray", "start", *flags, shim=False, env=env)
        head.wait_until(lambda head=head: "Ray runtime started" in head.stdout or head.statuses[0], "Ray's start")
        if head.statuses == [None]:
            return head
        head.kill()
        print(head.stderr)
    pytest.fail("Ray did not start")


@pytest.fixture
def cluster(launch, tmp_path):
    """The environment of a driver."""
    need(INSTALLED / "ray")
    # Even with usage statistics off, Ray asks the clouds' metadata addresses where it runs unless this file tells it.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {**ENV, **STAY_LOCAL, "HOME": tmp_path, "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": 0}  # hides no simulated GPU
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as short:  # it holds sockets
        flags = [*FLAGS.split(), f"--temp-dir={short}", f"--resources={NO_ACCELERATORS}"]
        head = start_head(launch, flags, {**env, **SRUN, **PATIENCE})
        yield {**env, "RAY_ADDRESS": "127.0.0.1:6379", "LOGS": Path(short, "session_latest/logs")}
        head.kill()


@pytest.mark.timeout(900)
def test_jobs_on_a_running_cluster(launch, cluster, tmp_path):
    dossiers = tmp_path / "dossiers"
    env = {**cluster, "LD_PRELOAD": SHIM, "NCCLGUARD_DIR": dossiers, "WORKER_ENV": "LD_PRELOAD NCCLGUARD_DIR"}
    expected = []
    for sets_rank, culprit in [("never", 2), ("after", 1)]:
        job = launch(PYTHON, JOBS / "on_ray.py", sets_rank, 3, culprit, env=env)
        job.wait_for("ncclguard: {")
        job.open_gate("logged")
        label = expect_verdict(log_of(job.wait()), rank=culprit)
        assert re.search(r"\(Trainer pid=\d+\)\S* ncclguard: {", job.stderr)
        assert re.fullmatch(re.search(r"^job (\w+)", job.stdout, re.MULTILINE)[1] + "-[0-9a-f]{8}", label)
        assert expect_verdict(dossiers, rank=culprit) == label
        assert expect_verdict(cluster["LOGS"], f"--job={label}", rank=culprit) == label
        expected.append((label, 1, "device_fault", [culprit], 3))
    assert attempts(dossiers) == expected
