"""The frames that a report shows beside the job's own line, and the whole stack in every view."""

import json
import textwrap

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from harness import Line, reader
from harness.expect import expect_finding, expect_same_from_log


@pytest.mark.parametrize(("rows", "line"), [((2, 8), 11), ((8, 2), 13)])
def test_a_compiled_kernel_gets_the_models_line(run, rows, line):
    job = run("tests/process/sources/compiled.py", *rows)
    report = job.report()
    expect_finding(report, "device_fault", [0], Line("net.py", line))
    assert [frame["function"] for frame in report.verdict["stack"][-3:]] == ["forward", "call", "<module>"]
    expect_same_from_log(job, report)


def test_the_models_line_under_a_trainer(run, backend, tmp_path):
    (package := tmp_path / "site-packages").mkdir()
    source = """\
        import torch
        def forward():
            torch.nn.functional.embedding(torch.tensor([9], device="cuda"), torch.ones(2, 4, device="cuda"))
        def step():
            forward()
        def train():
            step()
            torch.cuda.synchronize()
    """
    (package / "trainer.py").write_text(textwrap.dedent(source))
    (script := tmp_path / "main.py").write_text(
        f"import sys\nsys.path.append({str(package)!r})\nimport trainer\ntrainer.train()\n"
    )
    job = run(backend.python, script)
    report = job.report()
    expect_finding(report, "device_fault", [0], Line("main.py", 4))
    assert "inside    trainer.py:3 in forward:  torch.nn.functional.embedding" in report.text
    assert [frame["function"] for frame in report.verdict["stack"][-4:]] == ["forward", "step", "train", "<module>"]

    middle = "trainer.py:5 in step"
    assert reader("report", "--format", "html", job.dossiers).stdout.count(middle) >= 2  # the verdict, and its launch
    dumped = json.loads(reader("dump", "--format", "json", job.dossiers).stdout)["processes"][0]
    stack = f"stack {next(each for each in dumped['launches'] if 'index' in each['name'])['stack']}"
    assert any(row["of"] == stack and row["frame"].endswith(middle) for row in dumped["stacks"])
    reader("export", "--output", tmp_path / "trace", job.dossiers)
    packets = Trace.FromString((tmp_path / "trace").read_bytes()).packet
    texts = {each.iid: each.str for packet in packets for each in packet.interned_data.debug_annotation_string_values}
    notes = [
        note for each in packets if "index" in each.track_event.name for note in each.track_event.debug_annotations
    ]
    assert any(note.name == "stack" and middle.encode() in texts[note.string_value_iid] for note in notes)
