"""NVIDIA's own libnccl, loaded through ctypes. Its early failures need no GPU."""

import sys

import pytest

from harness.compare import run_beside_plain
from harness.expect import expect_mentions
from harness.toolkit import NCCL_HOME, newest

pytestmark = pytest.mark.unchecked("locked_mutexes", reason="NVIDIA's runtime destroys one at exit")

PRELUDE = """
import ctypes, sys
nccl = ctypes.CDLL(sys.argv[1])
nccl.ncclGetLastError.restype = ctypes.c_char_p
class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]
unique_id, communicator = UniqueId(), ctypes.c_void_p()
"""


@pytest.fixture
def call_nccl(launch):
    libraries = sorted(NCCL_HOME.glob("lib*/**/libnccl.so.2"))
    if not libraries:
        pytest.skip(f"{NCCL_HOME} has no libnccl.so.2")

    def run(expression, library=libraries[0], **env):
        code = f"{PRELUDE}print({expression}, nccl.ncclGetLastError(None).decode())"
        env.update(LD_LIBRARY_PATH=None, CUDA_VISIBLE_DEVICES="")
        return run_beside_plain(launch, sys.executable, "-c", code, library, env=env)

    return run


@pytest.mark.parametrize(
    ("call", "expression", "env"),
    [
        ("ncclGetUniqueId", "nccl.ncclGetUniqueId(ctypes.byref(unique_id))", {"NCCL_SOCKET_IFNAME": "absent0"}),
        ("ncclCommInitRank", "nccl.ncclCommInitRank(ctypes.byref(communicator), 1, unique_id, 0)", {}),
        ("ncclAllReduce", "nccl.ncclAllReduce(None, None, ctypes.c_size_t(1), 7, 0, None, None)", {}),
        ("ncclBcast", "nccl.ncclBcast(None, ctypes.c_size_t(1), 7, 0, None, None)", {}),
        ("ncclGroupEnd", "nccl.ncclGroupEnd()", {}),
    ],
)
def test_an_error_is_recorded_once_with_its_call_code_and_warning(call_nccl, call, expression, env):
    job = call_nccl(expression, **env)
    code, warning = job.stdout.splitlines()[-1].split(" ", 1)
    assert int(code) != 0
    report = job.report()
    (incident,) = report.json["processes"][0]["incidents"]
    assert (incident["call"], incident["code"], incident["message"]) == (call, int(code), warning)
    assert not report.json["run"]["simulated"]


def test_the_newest_nccl_has_its_configured_collectives_seen(call_nccl):
    expression = "nccl.ncclAllReduceConfig(None, None, ctypes.c_size_t(1), 7, 0, None, None, None)"
    report = call_nccl(expression, newest("lib/libnccl.so.2")).report()
    assert [each["call"] for each in report.json["processes"][0]["incidents"]] == ["ncclAllReduceConfig"]
    assert report.json["coverage"]["unwatched_calls"] == []


def test_an_absent_interface_is_traced_to_its_setting(call_nccl):
    report = call_nccl("nccl.ncclGetUniqueId(ctypes.byref(unique_id))", NCCL_SOCKET_IFNAME="absent0").report()
    assert (report.kind, report.verdict["action"]) == ("nccl_error", "fix_config")
    expect_mentions(report, "no socket interface found", "absent0")


def test_calls_that_succeed_are_no_incident(call_nccl):
    job = call_nccl("nccl.ncclGetUniqueId(ctypes.byref(unique_id)), nccl.ncclGroupStart(), nccl.ncclGroupEnd()")
    assert (job.stdout.split(), job.stderr) == (["0", "0", "0"], "")
    assert job.report().kind == "none"
