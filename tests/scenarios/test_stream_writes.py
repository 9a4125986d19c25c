"""Stream writes keep a fault's window short, and cost a stream nothing while its frontier does that."""

import pytest

from harness import marked
from harness.expect import expect_fault, expect_healthy

PROGRAM = "tests/programs/stream_writes.cu"


def test_a_window_holds_at_most_32_launches_once_the_gpu_has_fallen_behind(run):
    report = run(PROGRAM, "falls_behind", ranks=1).report()
    expect_fault(report, [0], "store_at", marked(PROGRAM, "fault"), stream=r"^stream \d")
    (window,) = report.verdict["windows"]
    # 101 launches had finished before the stream was held, so writes follow launches 133 and 165. 153 faults.
    assert 133 < window["first"] <= 153
    assert window["last"] == 165


@pytest.mark.sim
def test_a_stream_whose_gpu_keeps_up_gets_no_write(run):
    expect_healthy(run(PROGRAM, "keeps_up", ranks=1, env={"CUDASIM_INJECT": "call=cuStreamWriteValue64,code=hang"}))
