"""An NCCL error comes with the facts that explain it."""

import pytest

from harness import marked
from harness.expect import await_verdict, expect_fault, expect_finding, expect_mentions

PROGRAM = "tests/programs/collectives_errors.cu"


def test_an_absent_interface(launch):
    job = launch("examples/nccl_error.py", ranks=2, torchrun=True).wait()
    report = job.report()
    assert (report.kind, report.verdict["action"], report.exit_code) == ("nccl_error", "fix_config", 1)
    assert 0 in report.ranks  # it makes the id, so rank 1 may never get as far as NCCL
    expect_mentions(report, "no socket interface found", "NCCL_SOCKET_IFNAME", "absent0", r"\blo\b")


@pytest.mark.alone
def test_an_internal_error_that_is_lack_of_gpu_memory(launch):
    job = launch(PROGRAM, "no_memory", ranks=2)
    job.wait_until(lambda: 1 in job.statuses, "a rank's exit")
    job.kill()
    report = job.report()
    assert (report.kind, report.exit_code) == ("nccl_error", 1)
    expect_mentions(report, "cuMem(Alloc|Create)", "(?i)out.of.memory", "free", "other process")


def test_two_ranks_on_one_gpu(run):
    job = run("examples/healthy.cu", ranks=2, env={"NCCL_HOSTID": "same", "LOCAL_RANK": 0})
    assert job.statuses == [1, 1]
    report = job.report()
    expect_finding(report, "nccl_error", [0, 1])
    (uuid,) = {place["gpu_uuid"] for place in report.verdict["where"]}
    expect_mentions(report, "Duplicate GPU", uuid)


def test_an_error_that_the_job_recovered_from_does_not_hide_a_later_fault(launch):
    report = await_verdict(launch(PROGRAM, "recover", ranks=2), "device_fault", rank=1)
    expect_fault(report, [1], "look_up_position", marked(PROGRAM, "later fault"), stream=r"^stream \d")
    earlier = [finding for finding in report.json["findings"] if finding["kind"] == "nccl_error"]
    assert {finding["recovered"] for finding in earlier} == {True}
