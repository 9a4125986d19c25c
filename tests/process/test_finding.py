"""Wherever a dossier had to go, the reader finds that run, and no other job's."""

import json
import os
import re
import shlex
import shutil
import signal
import uuid
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from harness import READER, reader
from harness.dossier import STEPS, fill


@pytest.fixture
def label():
    """A job's name that nothing else in /tmp has."""
    name = f"test-{uuid.uuid4().hex}"
    yield name
    for folder in Path("/tmp").glob(f"ncclguard-*/{name}*"):
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("fallback", "steps"),
    [
        ("TMPDIR", "abort"),
        *((each, "arm abort") for each in ("TMPDIR", "another name", "NCCLGUARD_LOCAL_DIR")),
        pytest.param(
            "/tmp", "arm abort", marks=pytest.mark.unsanitized("thread", reason="it maps a file in the full TMPDIR")
        ),
    ],
)
def test_a_run_that_met_a_full_folder_is_found(run, backend, small_disk, tmp_path, label, fallback, steps):
    disk = small_disk("size=80m")
    env = {"NCCLGUARD_DIR": str(disk / "dossiers"), "TMPDIR": str(tmp_path), "NCCLGUARD_JOB": label}
    if fallback == "/tmp":
        env["TMPDIR"] = str(disk)
    elif fallback == "another name":
        (tmp_path / f"ncclguard-{os.geteuid()}").touch()
    elif fallback == "NCCLGUARD_LOCAL_DIR":
        env[fallback] = str(tmp_path / "local")
    run(STEPS, "arm", "annotate=run:before", env=env)
    fill(disk)
    job = run(READER, "run", "--report", "--", *backend.command(STEPS), *steps.split(), shim=False, env=env)
    assert re.search("^host crash", job.stderr, re.MULTILINE)
    printed = shlex.split(re.search("for a verdict: ncclguard (.*)", job.stderr)[1])
    assert reader(*printed).stdout.startswith("host crash")

    unrelated = {**env, "NCCLGUARD_DIR": disk / "other", "NCCLGUARD_JOB": f"{label}-unrelated"}
    run(STEPS, "arm", "exit=1", env=unrelated)
    here = {"env": {**os.environ, **env}}
    for paths in ([], [disk / "dossiers"], [disk / "dossiers" / label]):
        runs = json.loads(reader("list", "--format", "json", *paths, **here).stdout)["runs"]
        assert [(each["job"], each["kind"]) for each in runs] == [(label, "none"), (label, "host_crash")]
    assert reader("report", **here).stdout.startswith("host crash")
    reader("bundle", "-o", tmp_path / "bundle", **here)
    assert reader("report", tmp_path / "bundle").stdout.startswith("host crash")


@pytest.mark.parametrize("trouble", ["read-only", "no folder"])
def test_a_run_whose_folder_took_nothing_is_found(run, small_disk, tmp_path, trouble):
    (tmp_path / "file").touch()
    folder = small_disk("ro") if trouble == "read-only" else tmp_path / "file/dossiers"
    env = {"NCCLGUARD_DIR": str(folder), "TMPDIR": str(tmp_path)}
    run(STEPS, "arm", f"raise={signal.SIGKILL.value}", env=env)
    run(STEPS, "arm", "abort", env={**env, "NCCLGUARD_DIR": tmp_path / "file/other"})
    listed = reader("list", "--format", "json", env={**os.environ, **env})
    assert (len(json.loads(listed.stdout)["runs"]), listed.stderr) == (1, "")
    assert "host_crash" not in listed.stdout


@pytest.mark.unsanitized("address", "thread", reason="a sanitizer's runtime must be loaded first")
def test_a_run_whose_folder_is_silent_is_found(run, build, tmp_path):
    env = {"NCCLGUARD_DIR": str(tmp_path / "network"), "TMPDIR": str(tmp_path)}
    run(STEPS, "arm", "abort", env=env)
    silent = {"LD_PRELOAD": str(build("silent_folder.c", "silent.so", "-ldl"))}
    report = reader("report", env={**os.environ, **env, **silent}).stdout
    assert report.startswith("host crash")
    assert "does not answer" in report


def test_run_with_report_reads_no_old_run(run, backend, tmp_path):
    root = tmp_path / "dossiers"
    for age in range(8):
        for job in (f"job{age}", "local"):
            folder = root / job / f"2020010{9 - age}T000000Z-node-p1"
            folder.mkdir(parents=True)
            if age >= 4:  # the few newest are read in any case
                (folder / "journal").write_text("damaged")
            os.utime(folder.parent, (100 - age, 100 - age))
    job = run(READER, "run", "--report", "--dir", root, "--", *backend.command(STEPS), "arm", "abort", shim=False)
    assert re.search("^host crash", job.stderr, re.MULTILINE)
    assert "not a journal" not in job.stderr
    assert "not a journal" in reader("report", root).stdout


def test_run_with_report_finds_ranks_that_began_before_its_own(run, backend, tmp_path):
    ranks = 8
    env = {"NCCLGUARD_DIR": tmp_path / "dossiers", "WORLD_SIZE": ranks}
    for rank in range(1, ranks):
        run(STEPS, "arm", env={**env, "RANK": rank})
    for folder in (tmp_path / "dossiers/local").iterdir():
        earlier = datetime.strptime(folder.name[:16], "%Y%m%dT%H%M%S%z") - timedelta(seconds=30)
        folder.rename(folder.with_name(f"{earlier:%Y%m%dT%H%M%SZ}{folder.name[16:]}"))
    job = run(READER, "run", "--report", *backend.command(STEPS), "arm", "abort", shim=False, env={**env, "RANK": 0})
    assert f"{ranks} of {ranks} ranks" in job.stderr


STARTS = {
    "script": "{job}; exit 1",
    "daemon": "( (setsid {job}; touch done) & ); until [ -e done ]; do sleep 0.05; done; exit 1",
    "no environment": 'env -u NCCLGUARD_RUN sh -c "{job}; true"; exit 1',
    "later step": "{job}; {steps} arm annotate=step:last; exit 1",
}


@pytest.mark.parametrize(
    ("start", "label"), [("script", None), ("daemon", "same"), ("no environment", "same"), ("later step", None)]
)
def test_run_with_report_tells_its_job_from_a_neighbour(launch, run, backend, tmp_path, start, label):
    (steps,) = backend.command(STEPS)
    env = {"NCCLGUARD_DIR": tmp_path / "dossiers", "NCCLGUARD_JOB": label}
    script = STARTS[start].format(job=f"{steps} arm gate=go throw=mine", steps=steps)
    job = launch(READER, "run", "--report", "--", "sh", "-c", script, shim=False, env=env)
    job.reach_gate("go")
    run(STEPS, "arm", "throw=theirs", env=env)
    job.open_gate("go")
    assert re.findall("^host crash.*: (.*)", job.wait().stderr, re.MULTILINE) == ["mine"]


def test_run_with_report_takes_no_neighbour_for_a_job_that_left_nothing(launch, run, tmp_path):
    env = {"NCCLGUARD_DIR": tmp_path / "dossiers"}
    script = "echo at gate go.; until [ -e go ]; do sleep 0.05; done; exit 1"
    job = launch(READER, "run", "--report", "--", "sh", "-c", script, shim=False, env=env)
    job.reach_gate("go")
    run(STEPS, "arm", "abort", env=env)
    job.open_gate("go")
    assert job.wait().stderr.startswith("ncclguard: the command failed and left no dossier here")


def test_run_with_report_passes_over_another_jobs_crash(run, backend, tmp_path):
    steps = shlex.join(map(str, backend.command(STEPS)))
    script = f"({steps} arm abort; true); (SLURM_JOB_ID=200 {steps} arm segv; true); exit 1"
    job = run(READER, "run", "--report", "--", "sh", "-c", script, shim=False, env={"SLURM_JOB_ID": 100})
    assert re.search("^  run +job 100 attempt 1,", job.stderr, re.MULTILINE)
    assert "also here" not in job.stderr


def test_run_with_report_follows_a_script_that_sets_its_own_label(run, backend):
    (steps,) = backend.command(STEPS)
    script = f"(NCCLGUARD_JOB=mine {steps} arm abort; true); (SLURM_JOB_ID=200 {steps} arm segv; true); exit 1"
    job = run(READER, "run", "--report", "--", "sh", "-c", script, shim=False, env={"SLURM_JOB_ID": 100})
    assert re.search("^  run +job mine attempt 1,", job.stderr, re.MULTILINE)


def test_run_with_report_gives_no_number_after_reading_a_part_of_the_job(run, backend, tmp_path):
    for number in range(260):
        (tmp_path / f"dossiers/9/20200101T000000Z-node-p{number}").mkdir(parents=True)
    env = {"NCCLGUARD_DIR": tmp_path / "dossiers", "SLURM_JOB_ID": 9}
    job = run(READER, "run", "--report", "--", *backend.command(STEPS), "arm", "abort", shim=False, env=env)
    assert re.search("^  run +job 9, started", job.stderr, re.MULTILINE)


def test_an_older_shims_fallback_is_found_where_the_folder_cannot_be_written(run, tmp_path):
    (tmp_path / "file").touch()
    env = {"NCCLGUARD_DIR": str(tmp_path / "file/dossiers"), "TMPDIR": str(tmp_path)}
    run(STEPS, "arm", "abort", env=env)
    next(tmp_path.glob("ncclguard-*/*/*/.origin")).unlink()
    assert reader("report", env={**os.environ, **env}).stdout.startswith("host crash")
    assert reader("report", env={**os.environ, **env, "NCCLGUARD_DIR": str(tmp_path / "other")}).stdout == ""
