"""Salvage where the GPU, the helper or the time fails it, and what it must not give away."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import SHIM, wait_until
from harness.dossier import ABORTED
from harness.salvage import ENABLED, PLAIN, PROGRAM, free_mebibytes, helpers_of, outcomes, state_of

RESCUED = ["enable", "plain", "wild_read", "watchdog"]
RETIRES_A_THREAD = pytest.mark.unchecked("leaks", reason="a retired thread's exception is never freed")
SALVAGED_BYTES = re.compile(rb"[s-z]{24}")


def expect_all_refused(job, cause):
    found = outcomes(job)
    assert [name for name in PLAIN if not re.match(f"-1 .*{cause}", found[name])] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"shim": False}, "shim is not loaded"), ({"env": {"NCCLGUARD_DISABLE": 1}}, "disabled by NCCLGUARD_DISABLE")],
)
def test_without_the_shim_the_calls_say_so(run, options, cause):
    job = run(PROGRAM, "enable", "plain", "save", "state", **options)
    expect_all_refused(job, cause)
    assert (cause in outcomes(job)["enable"], state_of(job), job.stderr) == (True, None, "")


def test_a_job_that_does_not_enable_it_is_not_changed(run):
    refusing = {"CUDASIM_INJECT": "call=cuIpcGetMemHandle,code=hang;call=cuMemCreate,code=hang"}
    job = run(PROGRAM, "plain", "free", "save", env=refusing)
    expect_all_refused(job, "salvage was not enabled")
    assert free_mebibytes(run(PROGRAM, "plain", "free", shim=False))[0] - free_mebibytes(job)[0] < 16


def test_enabling_starts_neither_cuda_nor_the_shim_and_holds_for_a_forked_worker(run):
    assert not run(PROGRAM, "enable").dossiers.exists()
    assert outcomes(run(PROGRAM, "enable", "work_in_child")) == {**ENABLED, **PLAIN}


def test_a_forked_child_is_refused_its_parents_memory(run):
    job = run(PROGRAM, "enable", "plain", "save", "save_in_child", "save")
    assert re.findall(r"^small: (same|-1 .*forked child)", job.stdout, re.MULTILINE)[::2] == ["same", "same"]
    assert job.stdout.count("a forked child cannot read its parent's") == len(PLAIN)


def test_several_gpus_threads_and_fabric_handles(run):
    steps = ["enable", "plain", "second_gpu", "plain", "fabric", "wild_read", "save_on_threads"]
    job = run(PROGRAM, *steps, env={"CUDASIM_DEVICES": 3, "CUDA_VISIBLE_DEVICES": "2,1"})
    assert job.stdout.count(": same\n") == 4 * 7


def test_memory_that_cannot_be_made_shareable_is_still_allocated(run):
    job = run(PROGRAM, "enable", "mapped", "save", env={"CUDASIM_INJECT": "call=cuMemCreate,nth=1,code=801"})
    assert "without a shareable handle type" in outcomes(job)["spanning"]


@pytest.mark.parametrize(
    ("env", "cause"), [({"CUDASIM_COMPUTE_MODE": 3}, "admits no second process"), ({"CUDASIM_MPS": 1}, "under MPS")]
)
def test_a_gpu_that_admits_no_helper_is_named_as_soon_as_that_is_known(run, env, cause):
    assert cause in outcomes(run(PROGRAM, "plain", "enable", env=env))["enable"]
    early = run(PROGRAM, "enable", "plain", env=env)
    assert outcomes(early) == ENABLED
    assert len(re.findall(f"salvage is enabled, but GPU 0 .*{cause}", early.stderr)) == 1


def test_a_missing_helper_is_named_at_enabling(run, tmp_path):
    job = run(PROGRAM, "enable", env={"LD_PRELOAD": shutil.copy(SHIM, tmp_path)})
    assert f"{tmp_path}/ncclguard/salvage-helper is missing" in outcomes(job)["enable"]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"CUDASIM_INJECT": "kernel=load_from,code=214"}, "an uncorrectable ECC error"),
        ({"CUDASIM_INJECT": "kernel=load_from,code=220"}, "an uncorrectable NVLink error"),
        ({"NVMLSIM": "xid=48"}, "Xid 48"),
        ({"NVMLSIM": "ecc_uncorrected=1"}, "an uncorrected ECC error"),
    ],
)
def test_after_a_hardware_error_the_caller_must_insist(run, env, cause):
    job = run(PROGRAM, "enable", "plain", "wild_read", "save", "insist", "state", env=env)
    assert len(re.findall(f"-1 EIO GPU 0 had {cause}.*insist", job.stdout)) == len(PLAIN)
    assert outcomes(job) == {**ENABLED, **PLAIN}
    assert cause in state_of(job)["hardware"]
    assert re.search(f"salvaging .*{cause}.*may have damaged any tensor", job.stderr)


def test_a_programs_own_xid_and_old_ecc_errors_are_no_reason_to_refuse(run):
    job = run(PROGRAM, "enable", "plain", "wild_read", "save", env={"NVMLSIM": "xid=31,ecc_before=3"})
    assert outcomes(job) == {**ENABLED, **PLAIN}


def test_an_access_that_was_not_observed_may_have_been_a_write(run):
    job = run(PROGRAM, "enable", "wild_read", "state", env={"CUDASIM_INJECT": "call=READ_MMU_FAULT_INFO,code=86"})
    assert state_of(job)["wild_write"] == "possible"


def test_a_copy_that_fails_halfway_is_no_success(run):
    job = run(PROGRAM, "enable", "plain", "mapped", "save", env={"CUDASIM_INJECT": "call=cuMemcpyDtoH,nth=5,code=999"})
    found = outcomes(job)
    assert re.match(r"-1 EINVAL the helper could not read it \(cuMemcpyDtoH: unknown error\)", found.pop("inside"))
    assert set(found.values()) == {"done", "same"}


@pytest.mark.parametrize(("when", "outcome"), [("nth=2,", "same"), ("", "-1 EINVAL .*the driver did not share it.*")])
def test_a_mapping_whose_export_failed_is_tried_again(run, when, outcome):
    env = {"CUDASIM_INJECT": f"call=cuMemExportToShareableHandle,{when}code=999"}
    assert re.fullmatch(outcome, outcomes(run(PROGRAM, "enable", "mapped", "save", env=env))["spanning"])


def test_a_gpu_without_room_for_the_helper_is_named(run):
    job = run(PROGRAM, "enable", "plain", "refuse_contexts", "save")
    expect_all_refused(job, "GPU 0 has no room for the helper's context")


def test_a_helper_that_has_died_is_replaced(launch):
    job = launch(PROGRAM, "enable", "plain", "wild_read", "save", "gate", "save")
    job.reach_gate("look")
    os.kill(*helpers_of(job), signal.SIGKILL)
    job.open_gate("look")
    assert job.wait().stdout.count(": same\n") == 2 * len(PLAIN)


def test_a_helper_that_keeps_dying_gives_an_error(run, tmp_path):
    shutil.copytree(SHIM.parent / "ncclguard", tmp_path / "ncclguard", ignore=shutil.ignore_patterns("gpu", "sim"))
    shutil.copy("/bin/false", tmp_path / "ncclguard/salvage-helper")
    job = run(PROGRAM, "enable", "plain", "save", env={"LD_PRELOAD": shutil.copy(SHIM, tmp_path)})
    expect_all_refused(job, "the helper died, and so did its replacement")


@RETIRES_A_THREAD
def test_a_helper_that_hangs_costs_a_time_out_and_no_grace(launch):
    env = {"NCCLGUARD_GRACE": 4, "NCCLGUARD_SALVAGE_TIMEOUT": 5, "CUDASIM_INJECT": "call=cuMemcpyDtoH,nth=8,code=hang"}
    job = launch(PROGRAM, *RESCUED, "save", "gate", env=env)
    job.reach_gate("look")
    assert re.match("-1 EIO the helper did not answer for 5 s", outcomes(job)["inside"])
    wait_until(lambda: not helpers_of(job), "the helper's end")


def test_an_idle_helper_ends_and_leaves_no_zombie(launch):
    job = launch(PROGRAM, "enable", "plain", "save", "gate", "save")
    job.reach_gate("look")
    (helper,) = helpers_of(job)
    wait_until(lambda: not Path(f"/proc/{helper}").exists(), "the helper's end")
    job.open_gate("look")
    assert job.wait().stdout.count(": same\n") == 2 * len(PLAIN)


def test_neither_handles_nor_contents_reach_a_file_or_a_command_line(launch):
    job = launch(PROGRAM, "enable", "plain", "mapped", "wild_read", "save", "gate", env={"NCCLGUARD_LOG": "info"})
    job.reach_gate("look")
    helper = Path(f"/proc/{helpers_of(job)[0]}")
    _, parent, library = (helper / "cmdline").read_text().split("\0")[:-1]
    assert (int(parent), Path(library).name) == (job.ranks[0].pid, "libcuda.so.1")
    added = {*(helper / "environ").read_text().split("\0")} - {*Path(f"/proc/{parent}/environ").read_text().split("\0")}
    assert {name.partition("=")[0] for name in added} - {"LD_PRELOAD"} == {
        *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_MODULE_LOADING")
    }
    assert "libncclguard" not in (helper / "maps").read_text()
    job.open_gate("look")
    files = [path for path in job.wait().folder.rglob("*") if path.is_file()]
    assert "journal" in {path.stem for path in files}
    marks = [
        path
        for path in files
        if b"simulated ipc handle" in path.read_bytes() or SALVAGED_BYTES.search(path.read_bytes())
    ]
    assert marks == []


@RETIRES_A_THREAD
@pytest.mark.parametrize("steps", ["keep_saving", "save keep_writing", "extend"])
def test_grace_does_not_run_out_while_there_is_progress(run, steps):
    job = run(PROGRAM, *RESCUED, *steps.split(), env={"NCCLGUARD_GRACE": 3})
    assert "kept at it" in job.stdout
    assert job.statuses == [128 + signal.SIGABRT]


@RETIRES_A_THREAD
@pytest.mark.parametrize("steps", ["save linger", "keep_failing", "save write_forever", "write_forever"])
def test_grace_ends_without_progress(run, steps):
    job = run(PROGRAM, *RESCUED, *steps.split(), env={"NCCLGUARD_GRACE": 2, "NCCLGUARD_SALVAGE_TIMEOUT": 1})
    assert job.statuses == ABORTED
    assert "the grace period is over" in job.stderr
