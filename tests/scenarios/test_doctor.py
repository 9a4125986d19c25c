"""`ncclguard doctor` on a sound node, and on simulated ones that are not."""

import contextlib
import ctypes
import re

import pytest

from harness import READER


@pytest.fixture
def doctor(run, backend, tmp_path):
    def examine(*flags, **settings):
        flags = [*flags, "--simulator"] if backend.simulated else flags
        job = run(READER, "doctor", *flags, shim=False, env={"TMPDIR": tmp_path, **settings}, timeout=200)
        return job.statuses[0], job.stdout

    return examine


def rows(text, rating):
    """The labels of the rows with that rating."""
    return [row[15:26].strip() for row in text.splitlines() if row[:15].strip() == rating]


def test_a_sound_node_passes_and_runs_no_handler(doctor, tmp_path):
    handler = tmp_path / "handler"
    handler.write_text(f"#!/bin/sh\ntouch {tmp_path}/handled\n")
    handler.chmod(0o755)
    status, text = doctor(NCCLGUARD_HANDLER=handler, NCCLGUARD_DISABLE=1)
    assert rows(text, "FAILED") == []
    assert status == (3 if rows(text, "suspect") else 0)  # other tests may share the GPU, and /dev/shm may be small
    assert {"NCCL", "CUDA", "sockets", "GPU mem", "all-reduce", "fault"} <= set(rows(text, "ok"))
    assert "hardware" not in rows(text, "not observed")
    assert re.search(r"^GPU 0: .*, GPU-[0-9a-f-]{36}$", text, re.MULTILINE)
    assert "named planted_fault" in text
    assert not (tmp_path / "handled").exists()
    assert list(tmp_path.glob("ncclguard-doctor-*")) == []


def test_an_absent_interface_fails_with_its_cause(doctor, tmp_path):
    status, text = doctor(NCCL_SOCKET_IFNAME="absent0")
    assert status == 1
    assert set(rows(text, "FAILED")) == {"all-reduce"}
    assert "NCCL_SOCKET_IFNAME=absent0 matches no interface" in text
    (kept,) = tmp_path.glob("ncclguard-doctor-*")
    assert str(kept) in text


@pytest.mark.sim
def test_every_pair_is_checked(doctor):
    _, text = doctor(CUDASIM_DEVICES=3)
    checks = [label for label in rows(text, "ok") if label == "all-reduce" or " and " in label]
    assert checks == ["all-reduce"] * 3 + ["0 and 1", "0 and 2", "1 and 2"]


@pytest.mark.sim
def test_a_broken_gpu_fails(doctor):
    status, text = doctor(CUDASIM_INJECT="kernel=fill_share,code=214", NVMLSIM="xid=48")
    assert (status, rows(text, "FAILED")) == (1, ["all-reduce"])
    assert "hardware: double-bit ECC error (Xid 48)" in text


@pytest.mark.sim
@pytest.mark.parametrize(
    ("nvml", "words"),
    [
        ("ecc_before=2", "2 uncorrected ECC errors"),
        ("remap_failed=1", "could not be replaced"),
        ("pcie_width=4", "x4 of x16"),
        ("throttling=0x40,temperature=93", "93 C; slowed down by heat"),
    ],
)
def test_a_worn_gpu_is_suspect(doctor, nvml, words):
    status, text = doctor(NVMLSIM=nvml)
    assert status == 3
    assert "hardware" in rows(text, "suspect")
    assert words in text


@pytest.mark.sim
def test_hangs_are_bounded(doctor):
    status, text = doctor("--timeout", "4", CUDASIM_DEVICES=8, CUDASIM_INJECT="call=ncclCommInitAll,code=hang")
    assert (status, text.count("no answer within 4 s")) == (1, 3)
    assert "too many time-outs" in text


@pytest.mark.sim
def test_no_fault_is_planted_under_mps(doctor, tmp_path):
    (tmp_path / "control").touch()
    _, text = doctor(CUDA_MPS_PIPE_DIRECTORY=tmp_path)
    assert "fault" in rows(text, "not observed")


def test_a_node_without_a_gpu_fails(doctor):
    status, text = doctor(CUDA_VISIBLE_DEVICES="-1")
    assert (status, rows(text, "FAILED")) == (1, ["GPUs"])


@pytest.mark.sim
def test_a_node_without_a_driver_is_told_so(run, tmp_path):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a driver")
    job = run(READER, "doctor", shim=False, env={"TMPDIR": tmp_path, "LD_LIBRARY_PATH": None})
    assert job.statuses == [1]
    assert "no NVIDIA driver was found" in job.stdout
