"""The page in a real browser, the Perfetto trace, bundles and the JSON Schema."""

import copy
import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile
from urllib.parse import unquote

import jsonschema
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from harness import BUILD, ROOT, read_report, reader
from harness.schema import SCHEMA, check_report

HOSTILE = b"</title><script>alert(1)</script><img src=x>\"'\x1b[2J\xff"

# Runs in a page around the report, whose own policy allows no script.
INSPECT = """<iframe src="report.html" width="1200" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const fill = (element) => frames[0].getComputedStyle(element).fill;
  document.body.textContent = encodeURIComponent(JSON.stringify({
    headline: page.querySelector("h1").innerText,
    headline_top: page.querySelector("h1").getBoundingClientRect().top,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    active: all("script, img, link, iframe, a").length,
    rows: all(".calls tbody tr").map((row) => [row.cells[0].innerText, row.lastChild.title]),
    squares: all("#map rect").length,
    odd: all("#map rect").filter((square) => fill(square) != fill(page.querySelector("#map rect")))
        .map((square) => square.textContent),
    lateness: all("#lateness polyline").map((line) => [line.textContent, line.classList.contains("slow"),
        line.getBBox().y + line.getBBox().height / 2]),
    blamed: all(".timeline .culprit").map((box) => [box.textContent, box.getBoundingClientRect().width > 0]),
  }));
};
</script>"""


@pytest.fixture
def planted(tmp_path):
    def plant(ranks=8, culprit=5, kernel="scatter_rows"):
        folder = tmp_path / "dossiers"
        subprocess.run([BUILD / "tests/planted-job", folder, str(ranks), str(culprit), kernel], check=True)
        return folder

    return plant


def in_browser(dossiers):
    if shutil.which("chromium") is None:
        pytest.skip("needs chromium")
    folder = dossiers.parent
    (folder / "report.html").write_text(reader("report", "--format", "html", dossiers).stdout)
    (folder / "inspect.html").write_text(INSPECT)
    # Chromium's sandbox does not start as root or in most containers.
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"]
    command = ["chromium", *flags, f"--user-data-dir={folder}/profile", "--dump-dom", f"file://{folder}/inspect.html"]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    return json.loads(unquote(dom.partition("<body>")[2].partition("</body>")[0]))


def test_the_page_plots_a_straggler_above_its_peers(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/jobs/dossiers.tar.xz") as archive:
        archive.extractall(tmp_path, [it for it in archive if it.name.startswith("straggler")], filter="data")
    page = in_browser(tmp_path / "straggler")
    highest_first = sorted(page["lateness"], key=lambda line: line[2])
    assert [is_red for _, is_red, _ in highest_first] == [True, False, False]
    assert (highest_first[0][0], page["overflows"]) == ("rank 1", False)


@pytest.mark.parametrize(("ranks", "culprit"), [(8, 5), (4096, 2741)])
def test_the_page_shows_the_odd_rank(planted, ranks, culprit):
    page = in_browser(planted(ranks, culprit))
    assert page["headline"].startswith(f"device fault on rank {culprit} (likely): scatter_rows")
    assert page["headline_top"] < 100
    assert not page["overflows"]
    assert page["rows"][0] == [f"rank {culprit}: the cause", "not called"]
    assert [state for _, state in page["rows"][1:]] == ["called, not finished"]
    assert (page["squares"], page["odd"]) == (ranks, [f"rank {culprit}"])
    assert page["blamed"] == [["launch 85: scatter_rows (first unfinished)", True]]


def test_markup_from_the_job_stays_text_in_the_page(planted):
    page = in_browser(planted(kernel=HOSTILE))
    assert page["active"] == 0
    assert len(page["blamed"]) == 1


def exported(dossiers, *flags):
    path = dossiers.parent / "trace"
    assert reader("export", "-o", path, *flags, dossiers).returncode == 0
    trace = Trace.FromString(path.read_bytes())
    known = copy.deepcopy(trace)
    known.DiscardUnknownFields()
    assert known == trace
    return trace


def test_the_trace_is_whole_by_perfettos_schema(planted):
    trace = exported(planted(), "--processes", "3")
    tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")}
    names = [track.process.process_name for track in tracks.values() if track.HasField("process")]
    assert [name.partition(" (")[0] for name in names] == ["rank 5", "rank 0", "rank 1"]
    assert all(track.HasField("process") or track.parent_uuid in tracks for track in tracks.values())

    events = [packet for packet in trace.packet if packet.HasField("track_event")]
    assert {packet.track_event.track_uuid for packet in events} <= set(tracks)
    for uuid in tracks:
        edges = [
            p for p in events if p.track_event.track_uuid == uuid and p.track_event.type != TrackEvent.TYPE_INSTANT
        ]
        pairs = [TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END] * (len(edges) // 2)
        assert [packet.track_event.type for packet in edges] == pairs
        assert [packet.timestamp for packet in edges] == sorted(packet.timestamp for packet in edges)
    notes = [(p.track_event.name, {n.name: n.string_value for n in p.track_event.debug_annotations}) for p in events]
    assert [(name, note["site"]) for name, note in notes if "blame" in note] == [
        ("scatter_rows", "/job/train.py:30 in step")
    ]


def test_invalid_text_becomes_valid_in_the_trace(planted):
    names = [packet.track_event.name for packet in exported(planted(kernel=b"a\x1b[2J\xff")).packet]
    assert any(r"\x1b" in name.lower() for name in names)
    assert all(isinstance(name, str) and name.isprintable() for name in names)


def test_a_bundle_gives_the_same_verdict_and_can_be_bundled_again(planted, tmp_path):
    dossiers = planted()
    (dossiers / "rank5/gpu.core.txt").write_text("private")
    first, second = tmp_path / "first.tar.gz", tmp_path / "second.tar.gz"
    assert reader("bundle", "-o", first, dossiers).returncode == 0
    assert reader("bundle", "-o", second, first).returncode == 0
    assert read_report(second).verdict == read_report(dossiers).verdict
    assert first.stat().st_mode & 0o077 == 0
    with tarfile.open(first) as tar:
        files = sorted(os.path.basename(name) for name in tar.getnames())
        journal = tar.extractfile(next(name for name in tar.getnames() if "-r5-" in name)).read()
    assert files == ["journal"] * 8 + ["report.html", "report.json", "report.txt"]
    original = (dossiers / "rank5/journal").read_bytes()
    seen_gone = 0x10
    assert [new ^ old for new, old in zip(journal, original, strict=True) if new != old] == [seen_gone]


def test_a_bundle_made_from_a_log_holds_none_of_the_jobs_output(run, tmp_path):
    job = run("examples/device_fault.cu")
    log, bundle = tmp_path / "job.log", tmp_path / "bundle.tar.gz"
    log.write_text("".join(f"{line} token=hunter2\n" for line in job.stderr.splitlines()))
    assert reader("bundle", "-o", bundle, log).returncode == 0
    from_bundle, from_journal = read_report(bundle).verdict, job.report().verdict
    assert (from_bundle["kind"], from_bundle["kernel"]) == ("device_fault", from_journal["kernel"])
    with tarfile.open(bundle) as tar:
        assert not any(b"hunter2" in tar.extractfile(member).read() for member in tar)


def test_output_never_replaces_a_file_and_failures_name_their_cause(planted, tmp_path):
    dossiers, taken = planted(), tmp_path / "taken"
    taken.write_text("mine")
    for verb in ("bundle", "export"):
        for path, cause in ((taken, "exists"), (tmp_path / "no/folder", "No such file")):
            done = reader(verb, "-o", path, dossiers)
            assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert taken.read_text() == "mine"


def test_a_cut_bundle_is_read_as_far_as_it_goes(planted, tmp_path):
    bundle = tmp_path / "bundle.tar.gz"
    reader("bundle", "-o", bundle, planted(512, 1))
    bundle.write_bytes(bundle.read_bytes()[: bundle.stat().st_size * 9 // 10])
    report = read_report(bundle)
    assert report.ranks == [1]
    assert "damaged" in report.json["coverage"]["unread"][0]["cause"]
    assert report.json["coverage"]["ranks_missing"]


def test_an_oversized_member_is_refused_before_it_is_unpacked(tmp_path):
    member = tarfile.TarInfo("job/journal")
    member.size = 1 << 32
    (tmp_path / "bundle.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(1 << 20)))
    done = reader("report", tmp_path / "bundle.tar.gz")
    assert (done.returncode, "is larger than" in done.stderr) == (2, True), done.stderr


def test_no_member_is_written_under_its_own_name(planted, tmp_path):
    journal = (planted(1, 0) / "rank0/journal").read_bytes()
    member = tarfile.TarInfo(f"{tmp_path}/outside/journal")
    member.size = len(journal)
    with tarfile.open(tmp_path / "bundle.tar.gz", "w:gz") as tar:
        tar.addfile(member, io.BytesIO(journal))
    assert read_report(tmp_path / "bundle.tar.gz").kind == "device_fault"
    assert not (tmp_path / "outside").exists()


def test_the_schema_is_valid_and_refuses_a_changed_report(planted):
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    document = read_report(planted()).json
    document["verdict"]["windows"][0]["first"] = "85"
    with pytest.raises(jsonschema.ValidationError):
        check_report(document)
