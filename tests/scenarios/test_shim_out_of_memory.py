"""Each allocation that the shim makes for a job's everyday work fails in turn, and the job notices nothing."""

import pytest

from harness import failing

pytestmark = failing.NEEDS_PLAIN_HEAP


@pytest.fixture(scope="module")
def preload(backend, tmp_path_factory):
    return failing.build_preload(backend, tmp_path_factory.mktemp("failing"))


@pytest.mark.parametrize("mode", failing.MODES)
def test_no_failed_allocation_changes_a_call_or_its_data(run, preload, mode):
    plain = run(failing.PROGRAM, "rounds", "heap", env={"LD_PRELOAD": preload})
    job = run(failing.PROGRAM, "rounds", "heap", env=failing.behind_shim(preload, mode))
    failing.expect_unharmed(job, [plain.stdout])
    assert failing.count_of("requests", job) > 50
    assert (failing.count_of("staged", job) > 0) == (mode == "strict")
    assert job.stderr.count("out of host memory") == 1
    failing.expect_still_watched(job)
