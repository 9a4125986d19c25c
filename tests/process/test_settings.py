"""Settings as a job meets them, and their page in the manual."""

import ast
import re
import sys

import pytest

from harness import ROOT
from harness.dossier import STEPS, folders, only_folder, state_records, warnings


def test_the_manual_matches_the_table():
    table = (ROOT / "include/ncclguard/options.def").read_text()
    rows = []
    for name, flag, rest in re.findall(r'^NCCLGUARD_OPTION\((\w+), "(.+?)", \w+, (.+?")\)$', table, re.M | re.S):
        default, values, meaning = ast.literal_eval(f"({rest})")
        cells = [f"`NCCLGUARD_{name}`", f"`--{flag}`", f"`{values}`", f"`{default}`" if default else "", meaning]
        rows.append([cell.replace("|", r"\|") for cell in cells])
    assert len(rows) == table.count("\nNCCLGUARD_OPTION(")
    page = (ROOT / "docs/settings.md").read_text()
    lines = [line for line in page.splitlines() if line.startswith("| `NCCLGUARD_")]
    assert [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines] == rows


def test_each_mistake_gets_one_warning_for_the_node_and_the_job_runs_on(run, tmp_path):
    env = {"NCCLGUARD_TAGS": "exakt\x1b", "NCCLGUARD_GARCE": 5, "NCCLGUARD_CANARY": " OFF ", "NCCLGUARD_DIR": tmp_path}
    for _ in ("first run", "rerun"):
        job = run(STEPS, "arm", ranks=4, env=env)
        assert job.statuses == [0] * 4
        assert sorted(warnings(job.stderr)) == [
            "ncclguard: NCCLGUARD_GARCE is not a setting, and is ignored",
            r"ncclguard: NCCLGUARD_TAGS=exakt\x1b is not valid (expected launch|exact|collective); using launch",
        ]


def test_a_value_past_the_limit_is_refused(run):
    job = run(STEPS, "arm", env={"NCCLGUARD_JOB": "j" * 100_000})
    assert warnings(job.stderr) == ["ncclguard: NCCLGUARD_JOB is longer than 1024 bytes; using the default"]
    assert only_folder(job.dossiers).parent.name == "local"


def test_log_info_is_one_line_on_arming(run):
    job = run(STEPS, "arm", ranks=1, env={"NCCLGUARD_LOG": "info"})
    [line] = warnings(job.stderr)
    assert re.search(rf"version \d.*rank 0, folder {only_folder(job.dossiers)}, hooks", line)


def test_log_off_still_leaves_the_dossier(run):
    job = run(STEPS, "arm", "abort", env={"NCCLGUARD_LOG": "off", "NCCLGUARD_TAGS": "bad"})
    assert job.stderr == ""
    assert job.report().kind == "host_crash"


def test_disable_leaves_nothing(run):
    job = run(STEPS, "arm", "abort", env={"NCCLGUARD_DISABLE": 1, "NCCLGUARD_ON_ABORT": "exit:3"})
    assert (job.statuses, job.stderr, folders(job.dossiers)) == ([-6], "", [])


SRUN = {"SLURM_JOB_ID": 88, "SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "SLURM_LOCALID": 0}
TORCHRUN = {"RANK": 11, "WORLD_SIZE": 16, "LOCAL_RANK": 3, "TORCHELASTIC_RUN_ID": "none"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": 5, "OMPI_COMM_WORLD_SIZE": 8, "OMPI_COMM_WORLD_LOCAL_RANK": 1}
POD = {"KUBERNETES_SERVICE_HOST": "set"}
RAY = {"RAY_RAYLET_PID": 1, "RAY_JOB_ID": "02000000"}
UNKNOWN = [-1, -1, -1]


def identity(job):
    """The rank, the world size, the local rank and the restart count."""
    return state_records(job.stderr)[0]["process"][0][5:9]


@pytest.mark.parametrize(
    ("env", "ranks", "label"),
    [
        pytest.param(SRUN, [1, 2, 0], "88", id="srun"),
        pytest.param(TORCHRUN, [11, 16, 3], "local", id="torchrun"),
        pytest.param({**SRUN, **TORCHRUN}, [11, 16, 3], "88", id="torchrun_under_srun"),
        pytest.param({**SRUN, **MPIRUN}, [5, 8, 1], "88", id="mpirun_under_slurm"),
        pytest.param({"RANK": 0, "WORLD_SIZE": 2, **MPIRUN}, [5, 8, 1], "local", id="mpirun_in_a_pod"),
        pytest.param({"PMI_RANK": 2, "PMI_SIZE": 4}, [2, 4, -1], "local", id="pmi"),
        pytest.param({"PBS_JOBID": "412.head", **MPIRUN}, [5, 8, 1], "412.head", id="mpirun_under_pbs"),
        pytest.param({"LSB_JOBID": 97, **TORCHRUN}, [11, 16, 3], "97", id="torchrun_under_lsf"),
        pytest.param({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, UNKNOWN, "local", id="batch_script"),
        pytest.param({**SRUN, "LOCAL_RANK": 3, "WORLD_SIZE": 16}, UNKNOWN, "88", id="lightning_under_srun"),
        pytest.param({"RANK": 9, "WORLD_SIZE": 2}, UNKNOWN, "local", id="out_of_range"),
        pytest.param({"RANK": "first"}, UNKNOWN, "local", id="no_number"),
        pytest.param({**POD, "JOB_COMPLETION_INDEX": 6, "JOB_NAME": "tune"}, [6, -1, -1], "tune", id="named_pod"),
        pytest.param({**POD, "JOB_COMPLETION_INDEX": 6, "HOSTNAME": "a-1-6"}, [6, -1, -1], "a-1", id="indexed_job"),
        pytest.param({**POD, "JOB_COMPLETION_INDEX": 6, "HOSTNAME": "gpu-16"}, [6, -1, -1], "local", id="host_network"),
        pytest.param(
            {**POD, **TORCHRUN, "JOB_COMPLETION_INDEX": 1, "HOSTNAME": "set-workers-0-1"},
            [11, 16, 3],
            "set-workers-0",
            id="torchrun_in_a_jobset",
        ),
        pytest.param(
            {**POD, "RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "tune-master-0"}, [1, 2, -1], "tune", id="pytorchjob"
        ),
        pytest.param({**RAY, **MPIRUN}, UNKNOWN, "02000000", id="ray_under_mpirun"),
        pytest.param({**SRUN, **RAY, **TORCHRUN}, [11, 16, 3], "88", id="torchrun_under_ray"),
        pytest.param({**RAY, "RAY_JOB_ID": "ffffffff"}, UNKNOWN, "local", id="ray_worker_without_a_job"),
    ],
)
def test_launchers(run, env, ranks, label):
    job = run(STEPS, "abort", env=env)
    assert (identity(job)[:3], only_folder(job.dossiers).parent.name) == (ranks, label)


@pytest.mark.parametrize(("restarts", "requeues", "count"), [(None, None, -1), (0, None, 0), (None, 1, 1), (2, 1, 3)])
def test_the_restart_count(run, restarts, requeues, count):
    env = {"TORCHELASTIC_RESTART_COUNT": restarts, "SLURM_RESTART_COUNT": requeues}
    assert identity(run(STEPS, "abort", env=env))[3] == count


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(("code", "rank"), [("pass", -1), ("os.environ['RANK'] = '1'", 1)])
def test_a_worker_does_not_take_its_parents_rank(run, method, code, rank):
    worker = f"Process(target=exec, args=[{f'import os; {code}; os.abort()'!r}])"
    parent = f"import multiprocessing; multiprocessing.get_context({method!r}).{worker}.start()"
    assert identity(run(sys.executable, "-c", parent, env={**SRUN, "RANK": 1, "WORLD_SIZE": 2}))[0] == rank
