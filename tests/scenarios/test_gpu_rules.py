"""Without the shim: the simulator and a real GPU must give the same answers."""

import re

import pytest

RULES = "tests/programs/gpu_rules.cu"
HAZARDS = "tests/programs/cuda_hazards.cu"
ONE_CONNECTION = {"CUDA_DEVICE_MAX_CONNECTIONS": 1}


def shown(job):
    assert job.statuses == [0]
    return [int(value) for value in re.findall(r" = (-?\d+)$", job.stdout, re.MULTILINE)]


@pytest.mark.parametrize(
    ("program", "case", "env", "expected"),
    [
        (RULES, "barriers", {}, [127, sum(range(3 * 128))]),
        (RULES, "packing", {}, [512, 4096, 0, 1]),
        (RULES, "ordering", {}, [False, True, True]),
        (RULES, "ordering", ONE_CONNECTION, [False, True, False]),
        (RULES, "global_capture", {}, [900, 901]),
        (RULES, "relaxed_thread", {}, [0, 0]),
        (RULES, "thread_local_capture", {}, [0, 0]),
        (RULES, "query_captured_event", {}, [907, 901]),
        (RULES, "fault_freezes_all", {}, [0, 719, False, 719, 719]),
        (HAZARDS, "wild_store", {}, [700, 700, 700, 0]),
        (HAZARDS, "misaligned_store", {}, [716, 716, 716, 0]),
    ],
)
def test_a_rule_of_cuda(run, program, case, env, expected):
    assert shown(run(program, case, shim=False, env=env)) == expected


def test_each_failing_thread_prints_its_assertion(run):
    job = run(HAZARDS, "failed_assertion", shim=False)
    assert shown(job) == [710, 710, 710, 0]
    line = r"cuda_hazards\.cu:\d+: void require_small\(int\): block: \[0,0,0\], thread: \[(\d),0,0\] "
    assert sorted(re.findall(line + r"Assertion `value < 3` failed\.\n", job.stderr)) == ["0", "1"]
