"""A communicator has one id on all its ranks and shares it with no other, though the shim sends nothing."""

import json
import os
from collections import defaultdict

import pytest

from harness import reader
from harness.compare import run_beside_plain
from harness.expect import expect_healthy

PROGRAM = "tests/programs/nccl_communicators.cu"


def communicators(job):
    """The size of each communicator, by its number of all-reduces, which the program makes unique."""
    dump = json.loads(reader("dump", "--format", "json", "--all", job.dossiers).stdout)
    ends = defaultdict(list)
    for process in dump["processes"]:
        for end in process["communicators"]:
            ends[end["id"]].append(end)
    found = {}
    for members in ends.values():
        (collectives,) = {end["collectives"] for end in members}
        assert collectives not in found, "one communicator has two ids"
        assert {end["size"] for end in members} == {len(members)}
        assert sorted(end["rank"] for end in members) == list(range(len(members)))
        found[collectives] = len(members)
    return found


def test_splits_and_shrinks_repeated_nested_and_with_ranks_left_out(run):
    job = run(PROGRAM, "family", ranks=4)
    expect_healthy(job)
    assert communicators(job) == {1: 4, 2: 4, 3: 2, 4: 2, 5: 3, 6: 3, 7: 3, 8: 2, 9: 4, 10: 4, 11: 4}


@pytest.mark.parametrize("fixed_id", [False, True])
def test_communicators_made_one_after_another(run, fixed_id):
    """The simulator opens no port: it only makes the unique id from this text."""
    job = run(PROGRAM, "recreate", ranks=2, env={"NCCL_COMM_ID": f"127.0.0.1:{os.getpid()}" if fixed_id else None})
    expect_healthy(job)
    assert communicators(job) == {1: 2, 2: 2, 3: 2}


def test_a_communicator_made_from_several_ids(run):
    job = run(PROGRAM, "scalable", ranks=3)
    expect_healthy(job)
    assert communicators(job) == {1: 3}


@pytest.mark.parametrize("mode", ["watch", "strict"])
def test_one_thread_that_drives_three_gpus(launch, mode):
    env = {"CUDASIM_DEVICES": 3, "NCCLGUARD_CANARY": mode, "CUDASIM_LOADING_WAITS": 1}
    job = run_beside_plain(launch, PROGRAM, "one_process", env=env)
    assert job.stdout == ("current = 2\n" + "sum = 6\n" * 3) * 2
    assert communicators(job) == {1: 3, 2: 3}
    report = job.report()
    assert (report.kind, job.stderr) == ("none", "")
    assert report.json["coverage"]["checks"]["output_canary"] == 9
