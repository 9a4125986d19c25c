"""A job that outgrows the shim's tables, or ends in an odd way, runs as it would without the shim."""

import pytest

from harness import marked
from harness.compare import run_beside_plain
from harness.expect import expect_fault, expect_healthy

PROGRAM = "tests/programs/crowds.cu"


@pytest.mark.parametrize("case", ["streams", "threads", "communicators", "graphs", "backlog"])
def test_the_shim_sees_again_once_the_crowd_has_gone(launch, case):
    job = run_beside_plain(launch, PROGRAM, case, "fault", timeout=200)
    expect_fault(job.report(), [0], "store_at", marked("tests/programs/cases.cuh", "fault"), stream="")


@pytest.mark.parametrize("mode", ["watch", "strict"])
@pytest.mark.parametrize("case", ["large_group", "updates", "copies_of_a_graph", "work_in_an_exit_handler"])
def test_results_are_unchanged_and_raise_no_alarm(launch, case, mode):
    env = {"NCCLGUARD_CANARY": mode, "ROUNDS": 1500 if mode == "watch" else 18}  # strict is slow when simulated
    expect_healthy(run_beside_plain(launch, PROGRAM, case, ranks=2, env=env, timeout=200))


def test_a_process_exits_cleanly_while_other_threads_launch(launch):
    for _ in range(10):
        expect_healthy(run_beside_plain(launch, PROGRAM, "exit_while_launching"))
