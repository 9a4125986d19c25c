"""A call that the shim meets and cannot wrap works as before, and the report's coverage names it."""

import sys

import pytest

from harness import BUILD
from harness.compare import run_beside_plain
from harness.expect import expect_healthy, expect_mentions

PRELUDE = """
import ctypes, sys
future = ctypes.CDLL(sys.argv[1])
ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL).cuInit(0)
def fetch(name, version):
    function = ctypes.c_void_p()
    future.cuGetProcAddress_v2(name, ctypes.byref(function), version, ctypes.c_uint64(0), None)
    return ctypes.CFUNCTYPE(ctypes.c_int)(function.value)
def work():
    ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4))
"""


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("print(fetch(b'cuMemcpyFutureAsync', 13000)()); work()", ["cuMemcpyFutureAsync"]),
        ("work(); print(fetch(b'cuLaunchKernel', 99000)())", ["cuLaunchKernel"]),
        ("work(); print(future.ncclFutureScatter())", ["ncclFutureScatter"]),
        ("work(); print(ctypes.CDLL(sys.argv[3]).cuLaunchKernel_v9())", ["cuLaunchKernel_v9"]),
        ("work(); print(future.cuLaunchKernel_v9())", []),
        ("print(ctypes.CDLL(sys.argv[2]).call_both()); work()", ["ncclFutureReduce"]),
        ("work(); print(future.cuLaunchGrid(None, 1, 1))", ["cuLaunchGrid"]),
        ("work(); future.cuLaunchGrid; print(fetch(b'cuFutureGetName', 13000)(), future.ncclOtherProjectsCall())", []),
    ],
    ids=["new_name", "new_signature", "looked_up", "new_version", "no_driver", "imported", "not_recorded", "no_work"],
)
def test_coverage_names_it(launch, build, code, named):
    driver = BUILD / "sim/lib/libcuda.so.1"
    future = build("future_calls.c", "libnccl.so.3", "-Wl,--no-as-needed", driver)
    caller = build("future_calls.c", "libcaller.so", "-DCALLER", future)
    later_driver = build("future_calls.c", "libcuda.so.2")
    command = (sys.executable, "-c", PRELUDE + code, future, caller, later_driver)
    report = expect_healthy(run_beside_plain(launch, *command))
    assert report.json["coverage"]["unwatched_calls"] == named
    expect_mentions(report, *(f"cannot watch: {name}" for name in named))
