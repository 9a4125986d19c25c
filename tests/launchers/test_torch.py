"""The real torchrun and torch.multiprocessing.spawn."""

import pytest

from harness import marked, reader
from harness.dossier import script
from harness.expect import expect_fault
from launchers.support import ENV, JOBS, MARKS, PYTHON, TRAIN, attempts, expect_verdict, log_of, need

pytestmark = MARKS
FAULT = "device_fault"


@pytest.fixture
def torchrun(launch, tmp_path):
    need(PYTHON)
    env = {**ENV, "NCCLGUARD_DIR": tmp_path / "dossiers", "TMPDIR": tmp_path}
    return lambda *arguments: launch("torchrun", "--local-addr=127.0.0.1", *arguments, env=env)


def root_cause(job):
    return job.stderr.partition("Root Cause (first observed failure):")[2]


def test_a_restart(torchrun):
    flags = ["--standalone", "--nproc-per-node=3", "--max-restarts=1", "--tee=3", "--log-dir=logs"]
    job = torchrun(*flags, TRAIN, "RANK", 3, 2, 1)
    job.dossiers.mkdir(exist_ok=True)
    hook = script(job.folder / "hook", "jq -c '[.run.attempt, .verdict.ranks]'")
    watch = reader("watch", job.dossiers, "--interval=0.2", "--on-verdict", hook)
    assert (watch.returncode, watch.stderr.split()) == (1, ["[1,[2]]", "[2,[1]]"])
    label = expect_verdict(job.wait().dossiers, rank=1, attempt=2)
    assert attempts(job.dossiers) == [(label, 1, FAULT, [2], 3), (label, 2, FAULT, [1], 3)]
    (logs,) = job.folder.glob(f"logs/{label}_*")  # torchrun names that after its run id
    assert "[default1]:ncclguard: {" in job.stderr
    assert expect_verdict(log_of(job), rank=1, attempt=2) == label
    assert expect_verdict(logs, "--attempt=1", rank=2) == label
    assert expect_verdict(logs / "attempt_1", rank=1, attempt=2) == label
    for words in (
        "(local_rank: 1)",
        "device-side assert",
        "assert: ",
        "indexSelect",
        "for a verdict: ncclguard report",
    ):
        assert words in root_cause(job)


def test_the_root_cause_is_an_exception_and_the_programs_own_record_stays(torchrun):
    job = torchrun("--standalone", "--nproc-per-node=3", "--log-dir=logs", JOBS / "raises.py").wait()
    assert "(local_rank: 1)" in root_cause(job)
    assert f"Python raised ValueError, from {JOBS}/{marked(JOBS / 'raises.py', 'raise')}" in root_cause(job)
    assert "message: no größe in the sample" in root_cause(job)
    files = {path.parent.name: path.read_text() for path in job.folder.glob("logs/*/attempt_0/*/error.json")}
    assert sorted(files) == ["1", "2"]
    assert "Traceback" in files["2"] and "ncclguard: " not in files["2"]


def test_agents_with_different_restart_counts_are_not_split(torchrun, tmp_path):
    flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400", "--max-restarts=1"]
    # Only the agent whose worker failed counts a restart. The other follows it, as for a change of members.
    script = f'cd "{tmp_path}"; echo "count $TORCHELASTIC_RESTART_COUNT"; exec python "{TRAIN}" RANK 2 1 -1'
    agents = [torchrun(*flags, "--no-python", "sh", "-c", script) for _ in range(2)]
    assert sorted(agent.wait().stdout.split()[-1] for agent in agents) == ["0", "1"]
    label = expect_verdict(agents[0].dossiers, rank=1)
    assert attempts(agents[0].dossiers) == [(label, 1, FAULT, [1], 2), (label, 2, "none", [], 2)]


@pytest.mark.parametrize("flags", [[], ["--early"]], ids=["joined", "before_joining"])
def test_two_unnamed_jobs_in_one_folder_are_not_mixed(torchrun, flags):
    def start(culprit):
        return torchrun("--nproc-per-node=3", f"--master-port={29500 + culprit}", TRAIN, "RANK", 3, culprit, *flags)

    jobs = {culprit: start(culprit) for culprit in (1, 2)}
    dossiers = [job.wait().dossiers for job in jobs.values()][0]
    found = attempts(dossiers)
    assert sorted(each[1:] for each in found) == [(1, FAULT, [1], 3), (1, FAULT, [2], 3)]
    for label, _, _, (culprit,), _ in found:
        assert expect_verdict(dossiers, f"--job={label}", rank=culprit) == label


@pytest.fixture
def spawn(launch):
    need(PYTHON)
    pod = {"RANK": 0, "WORLD_SIZE": 1}  # the parent's, as Kubeflow would give them
    return lambda sets_rank, *flags: launch(PYTHON, JOBS / "spawned.py", sets_rank, 3, 1, *flags, env={**ENV, **pod})


@pytest.mark.parametrize("sets_rank", ["never", "after"])
def test_spawn(spawn, sets_rank):
    job = spawn(sets_rank).wait()
    label = expect_verdict(job.dossiers, rank=1)
    assert attempts(job.dossiers) == [(label, 1, FAULT, [1], 3)]
    expect_verdict(log_of(job), rank=1)


def test_a_spawned_worker_without_a_rank_fails_while_the_others_wait_for_it(spawn):
    job = spawn("never", "--absent")
    job.wait_until(lambda: any(each[-1] == 2 for each in attempts(job.dossiers)), "two ranks in NCCL", interval=0.5)
    job.open_gate("waiting")
    label = expect_verdict(job.wait().dossiers, rank=1)
    assert attempts(job.dossiers) == [(label, 1, FAULT, [1], 3)]


def test_no_rank_is_made_up_where_nothing_gives_one(spawn):
    job = spawn("never", "--early").wait()
    expect_fault(job.report(), [], "indexSelect", marked(TRAIN, "fault"))
    assert len(attempts(job.dossiers)) == 1
