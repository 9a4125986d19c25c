"""Dossiers that were written once open for good. Never replace a fixture: add one for each new format."""

import json
import tarfile

import pytest

from harness import ROOT, Line, read_report, reader


@pytest.fixture
def format1(tmp_path):
    """examples/device_fault.py on two ranks over the simulator, under ncclguard 0.1.0."""
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["journal", "state.json"])
def test_format_1_gives_its_verdict(format1, name):
    report = read_report(*format1.glob(f"*/*/{name}"))
    assert (report.kind, report.ranks, report.verdict["confidence"]) == ("device_fault", [1], "proved")
    assert report.line == Line("device_fault.py", 19)
    assert report.verdict["signature"] == "17a032ebebad0dea"
    coverage = report.json["coverage"]
    assert (coverage["ranks_seen"], coverage["kernels"], coverage["collectives"], coverage["unread"]) == (2, 72, 14, [])


def test_format_1_opens_whole(format1):
    (rank,) = json.loads(reader("dump", "--format", "json", "--all", "--rank", "1", format1).stdout)["processes"]
    assert rank["process"][0]["state"] == "exited with status 1"
    assert [incident["kind"] for incident in rank["incidents"]] == ["device_assert", "fault", "abort"]
    assert [launch["ordinal"] for launch in rank["launches"]] == list(range(1, 51))
    assert [call["finished"] for call in rank["collectives"]] == [True] * 4 + [False] * 3
    assert [(stream["submitted"], stream["finished"]) for stream in rank["streams"]] == [(50, 31)]
    assert [(end["rank"], end["size"], end["nccl"]) for end in rank["communicators"]] == [(1, 2, "2.28.9")]
    assert [(context["name"], context["error"]) for context in rank["contexts"]] == [("Simulated GPU", 710)]
    assert {fact["key"]: fact["value"] for fact in rank["facts"]}["env.NCCL_SOCKET_IFNAME"] == "lo"
