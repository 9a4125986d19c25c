"""A parent that has not used a GPU may fork the workers that do."""

import pytest

from harness import marked
from harness.dossier import folders

JOB = "tests/scenarios/jobs/forked_workers.py"


@pytest.mark.unsanitized("thread", reason="ThreadSanitizer allows no new thread in the child of a threaded process")
@pytest.mark.parametrize("first", ["id", "dossier"])
def test_the_workers_of_a_watched_parent_are_watched(run, first):
    job = run(JOB, first)
    assert (job.statuses, job.stdout.splitlines()[-1]) == ([0], "[0, 1]")
    assert len(folders(job.dossiers)) == 3
    report = job.report()
    assert (report.kind, report.line) == ("device_fault", marked(JOB, "fault"))
    assert first == "dossier" or report.ranks == [1]
