"""`ncclguard status` on a job that runs, hangs and ends."""

import json
import signal

import pytest

from harness import Line, marked, reader, wait_until

JOB = "tests/scenarios/jobs/watched.py"


def status_of(job):
    result = reader("status", "--format", "json", job.dossiers)
    return json.loads(result.stdout) if result.returncode == 0 else {}


def await_status(job, condition, what):
    def holds():
        status = status_of(job)
        return status and condition(status) and status

    return wait_until(holds, what, job.backend.patience, 0.25)


def lines(status):
    return [Line.of(process["site"]) for process in status["processes"]]


def expect_rank_1_is_awaited(job):
    """As the records of each rank show it. The default NCCLGUARD_STALL is far off."""
    job.wait_for("stepping")
    job.open_gate("hang")
    status = await_status(
        job,
        lambda it: it["awaited"] == [1] and lines(it)[1] == marked(JOB, "hang") and it["idle_seconds"] >= 3,
        "the awaited rank and its line",
    )
    seen = [(process["rank"], process["state"], process["waits_for"]) for process in status["processes"]]
    assert seen == [(0, "waiting", [1]), (1, "on_host", []), (2, "waiting", [1])]
    assert (status["state"], status["verdict"]["kind"], lines(status)[0]) == ("waiting", "none", marked(JOB, "item"))
    assert status["run"]["step"] >= 11
    return status


def test_a_job_that_runs_hangs_and_goes_on(launch):
    job = launch(JOB, ranks=3, env={"NCCLGUARD_JOB": "train", "NCCLGUARD_CANARY": "strict"})
    job.wait_for("stepping")
    status = await_status(job, lambda it: it["state"] == "running" and it["run"]["step_seconds"], "a pace")
    assert status["run"]["step_seconds"] >= 0.01  # it sleeps for 0.02 s in each step
    assert status["settings"] == {"NCCLGUARD_CANARY": ["strict"], "NCCLGUARD_JOB": ["train"]}
    assert [f"ncclguard {version}\n" for version in status["versions"]] == [reader("--version").stdout]

    hung_at = expect_rank_1_is_awaited(job)["run"]["step"]
    text = reader("status", job.dossiers).stdout
    assert text.startswith("job train: ranks 0, 2 have waited ")
    assert f" for rank 1, at {marked(JOB, 'hang')}\n" in text
    assert "NCCLGUARD_CANARY=strict" in text
    report = job.report()
    assert report.text.startswith("none: nothing has failed yet, but ranks 0, 2 have waited ")
    assert (report.exit_code, report.json["run"]["step"]) == (0, hung_at)

    (job.folder / "hang").unlink()
    await_status(job, lambda it: it["state"] == "running" and it["run"]["step"] > hung_at, "more steps")
    job.open_gate("stop")
    assert (job.wait().statuses, job.stderr) == ([0, 0, 0], "")
    status = status_of(job)
    assert (status["state"], {process["state"] for process in status["processes"]}) == ("ended", {"finished"})


def test_on_a_network_folder_it_reads_state_records_and_says_their_age(launch, tmp_path):
    job = launch(JOB, ranks=3, env={"NCCLGUARD_LOCAL_DIR": tmp_path / "node"})
    status = expect_rank_1_is_awaited(job)
    assert not list(job.dossiers.rglob("journal"))
    assert status["settings"] == {"NCCLGUARD_LOCAL_DIR": [str(tmp_path / "node")]}
    assert status["age_seconds"] == max(process["age_seconds"] for process in status["processes"]) > 0
    assert "3 of 3 ranks, at most " in reader("status", job.dossiers).stdout


@pytest.mark.sim
def test_a_stopped_rank_is_frozen(launch):
    job = launch(JOB, ranks=2)
    job.wait_for("stepping")
    job.ranks[1].signal(signal.SIGSTOP)
    status = await_status(job, lambda it: it["awaited"] and it["processes"][1]["state"] == "frozen", "the frozen rank")
    assert (status["awaited"], status["processes"][0]["waits_for"]) == ([1], [1])
