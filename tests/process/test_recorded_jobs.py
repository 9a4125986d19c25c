"""Scores the reader on the dossiers of real jobs. tests/fixtures/jobs/README.md says where they come from."""

from __future__ import annotations

import json
import tarfile
from dataclasses import dataclass, field

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from harness import ROOT, Line, read_report, reader


class Mentioning:
    """Equals any text that holds these words."""

    def __init__(self, words):
        self.words = words

    def __eq__(self, text):
        return self.words in (text or "")

    def __repr__(self):
        return f"a text with {self.words!r}"


@dataclass(frozen=True)
class Job:
    """`holds` and `wanted` together are the right verdict, in the terms of `facts_of`."""

    name: str
    holds: dict
    wanted: dict = field(default_factory=dict)  # what the reader does not say yet
    missing: str = ""  # why it does not
    flags: tuple[str, ...] = ()

    def __str__(self):
        return "".join((self.name, *self.flags))


def found(kind, ranks, action=None, **more):
    return {"kind": kind, "ranks": ranks, "status": 1} | ({"action": action} if action else {}) | more


HEALTHY = {"kind": "none", "ranks": [], "action": "none", "status": 0}

# The labels are model-labelled, from each job's source and the failure that was planted in it.
JOBS = [
    Job("healthy", HEALTHY | {"signature": "7394c371d5fc2f03", "findings": []}),
    Job("hf_healthy", HEALTHY | {"findings": []}),
    Job(
        "lit_badclass",
        found("device_fault", [1], "fix_code", kernel=Mentioning("nll_loss_forward_reduce"), line="lit.py:22")
        | {"confidence": "proved", "signature": "5f02c5c791ae0f7f"},
    ),
    Job(
        "lit_synclog",
        found("collective_mismatch", [], "fix_code", text=Mentioning("lit.py:25"), signature="aadcf86b54dfd0c0"),
    ),
    Job(
        "short_rollout", found("collective_mismatch", [1], "fix_code", line="cases.py:82", signature="51ee719fd5aa57d0")
    ),
    Job("loaderhang", found("rank_stalled", [1], "investigate", line="ddp.py:35", signature="5717022bf101de18")),
    Job(
        "jax_process_stops",
        found("rank_stalled", [1], "investigate", line="cases.py:229", signature="b6587d90f53c8095"),
    ),
    Job(
        "restart_stall",
        found("rank_died", [1], "investigate", signature="b39601ce95ce9c5e"),
        flags=("--attempt", "1"),
    ),
    Job(
        "restart_stall",
        found("collective_mismatch", [1], "fix_config", attempt=2, ranks_seen=2, line="util.py:16")
        | {"text": Mentioning("stale id, that of attempt 1")},
    ),
    Job("peer_94", found("rank_died", [0], "investigate")),
    Job("empty_expert", {**found("collective_mismatch", [1], "fix_code"), "text": Mentioning("cases.py:56")}),
    Job("ep_graph", found("rank_stalled", [1], "investigate")),
    Job(
        "hf_badtoken",
        found("device_fault", [0], "fix_code", kernel=Mentioning("vectorized_gather_kernel"), line="hf_trainer.py:23")
        | {"confidence": "proved", "signature": "176d3663c07fcaf8", "text": Mentioning("modeling_llama.py:381")},
    ),
    # These three lack the evidence for more: the first release recorded no exception and no line of a compiled model.
    Job("exc_one", found("rank_died", [1])),
    Job("fsdp_compiled", found("device_fault", [1], "fix_code", kernel=Mentioning("index_mul_native_layer_norm"))),
    Job("serve_static", found("device_fault", [0], "fix_code", text=Mentioning("triton_poi_fused_index_copy"))),
    Job("oom", found("out_of_memory", [1], "fix_config", line="util.py:47", text=Mentioning("97.66 GiB"))),
    Job("oom_all", found("out_of_memory", [0, 1], "fix_config", line="util.py:47")),
    Job(
        "launch_refused_silently",
        HEALTHY | {"findings": ["cuda_error"], "text": Mentioning("scale_rows at cases.py:112")},
    ),
    Job("gloo_slow", found("rank_stalled", [0], "investigate", line="ddp.py:26")),
    Job("gloo_timeout", found("rank_stalled", [0], "investigate", line="ddp.py:26")),
    Job("loaderhang_default", found("rank_stalled", [1], line="ddp.py:35", text=Mentioning("rank 0 had waited 41 s"))),
    Job("stale_build_lock", found("terminated", [], "investigate", line="cases.py:162", text=Mentioning("for 22 s"))),
    Job(
        "teardown_with_live_graph",
        found("deadlock", [0, 1], "fix_code", line="cases.py:152", text=Mentioning("cases.py:149")),
    ),
    Job(
        "serve_paged",
        found("device_fault", [1], "investigate", candidates=Mentioning("write_kv_kernel")),
        {"kernel": "write_kv_kernel", "line": "serve.py:19"},
        "the nodes between two markers of a graph are not told apart",
    ),
    Job("straggler", HEALTHY | {"findings": ["straggler"]}),
]
NAMES = sorted({job.name for job in JOBS})


@pytest.fixture(scope="module")
def dossiers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(ROOT / "tests/fixtures/jobs/dossiers.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


def facts_of(report):
    verdict = report.verdict
    return {key: verdict[key] for key in ("kind", "ranks", "action", "confidence", "kernel", "signature")} | {
        "line": str(Line.of(verdict["site"])),
        "candidates": " ".join(candidate["kernel"] or "" for candidate in verdict["candidates"]),
        "findings": [finding["kind"] for finding in report.json["findings"]],
        "attempt": report.json["run"]["attempt"],
        "ranks_seen": report.json["coverage"]["ranks_seen"],
        "status": report.exit_code,
        "text": report.text,
    }


def expect(dossiers, job, right):
    facts = facts_of(read_report(dossiers / job.name, *job.flags))
    assert {key: facts[key] for key in right} == right, facts["text"]


def test_every_dossier_has_a_label(dossiers):
    assert sorted(folder.name for folder in dossiers.iterdir()) == NAMES


@pytest.mark.parametrize("job", JOBS, ids=str)
def test_the_verdict(dossiers, job):
    expect(dossiers, job, job.holds)


def expected_to_fail(job):
    return pytest.param(job, marks=pytest.mark.xfail(reason=job.missing, raises=AssertionError, strict=True))


@pytest.mark.parametrize("job", [expected_to_fail(job) for job in JOBS if job.wanted], ids=str)
def test_the_rest_of_the_verdict(dossiers, job):
    """When one of these passes, move its `wanted` into `holds`."""
    expect(dossiers, job, job.wanted)


def test_a_slow_host_shows_in_collectives_that_were_not_timed_on_the_gpu(dossiers):
    (found,) = read_report(dossiers / "straggler").json["findings"]
    assert (found["ranks"], found["straggler"]["on"]) == ([1], "host")
    assert found["straggler"]["late_seconds"] == pytest.approx(0.03, rel=0.4)  # it slept 0.13 s, and the others 0.10


@pytest.mark.parametrize(
    ("name", "steps", "slow"),
    [("ddp_slow_host", 43, [([1], 1, 0.03)]), ("fsdp_slow_host", 40, [([2], 9, 0.04)]), ("fsdp_healthy", 40, [])],
)
def test_steps_that_were_timed_on_a_gpu(tmp_path, name, steps, slow):
    with tarfile.open(ROOT / "tests/fixtures/jobs/stragglers.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    report = whole_report(tmp_path / name)
    found = [(it["ranks"], it["straggler"]) for it in report["findings"]]
    assert [(ranks, it["since_step"], round(it["late_seconds"], 2)) for ranks, it in found] == slow
    assert (report["run"]["step"], {it["on"] for _, it in found} - {"host"}) == (steps, set())


def test_failed_asserts_of_two_programs_make_no_gpu_a_suspect(dossiers):
    listed = json.loads(reader("list", "--format", "json", dossiers / "hf_badtoken", dossiers / "lit_badclass").stdout)
    assert (len(listed["runs"]), listed["suspect_gpus"]) == (2, [])


def output_of(*arguments):
    result = reader(*arguments)
    assert result.returncode in (0, 1, 3)
    assert result.stderr == "" or result.stderr.startswith("wrote ")
    return result.stdout


def whole_report(*arguments):
    report = json.loads(output_of("report", "--format", "json", *arguments))
    assert report["coverage"]["unread"] == []
    assert {process["damage"] for process in report["processes"]} == {None}
    return report


@pytest.mark.parametrize("name", NAMES)
def test_it_opens_whole_in_every_view(dossiers, name, tmp_path):
    folder = dossiers / name
    pids = []
    for run in json.loads(output_of("list", "--format", "json", folder))["runs"]:
        chosen = (folder, "--attempt", str(run["attempt"]))
        report = whole_report(*chosen)
        own = [process["pid"] for process in report["processes"]]
        pids += own
        assert {process["source"] for process in report["processes"]} == {"journal"}
        assert output_of("report", "--format", "html", *chosen).rstrip().endswith("</html>")
        dumped = json.loads(output_of("dump", "--format", "json", *chosen))["processes"]
        assert [each["process"][0]["pid"] for each in dumped] == own
        assert output_of("dump", *chosen).count("\nprocess:\n") == len(own)
        trace = tmp_path / f"{run['attempt']}.pftrace"
        output_of("export", "--output", trace, *chosen)
        assert Trace.FromString(trace.read_bytes()).packet
    assert sorted(pids) == sorted(int(process.name.rpartition("-p")[2]) for process in folder.iterdir())
    if records := list(folder.glob("*/state.json")):
        whole_report(*records)


@pytest.mark.parametrize("name", ["lit_badclass", "short_rollout", "serve_paged"])
def test_its_bundle_gives_the_same_verdict(dossiers, name, tmp_path):
    output_of("bundle", "--output", tmp_path / "bundle.tar.gz", dossiers / name)
    assert whole_report(tmp_path / "bundle.tar.gz")["verdict"] == whole_report(dossiers / name)["verdict"]


def listed(dossiers, *flags):
    return json.loads(output_of("list", "--format", "json", dossiers, *flags))["runs"]


def test_the_list_says_what_to_do_and_where(dossiers):
    (run,) = listed(dossiers / "oom")
    verdict = read_report(dossiers / "oom").verdict
    assert (run["action"], run["node"], run["summary"]) == (
        "fix_config",
        verdict["where"][0]["node"],
        verdict["summary"],
    )


@pytest.mark.parametrize(
    "since", ["2026-12-29T20:11", "2026-12-29 20:11:00", "2026-12-29T20:11:00Z", " 2026-12-29T21:11+01:00\r"]
)
def test_the_list_begins_at_a_time(dossiers, since):
    """The second attempt of the first job began before that, and was still alive."""
    runs = listed(dossiers, "--since", since)
    assert [(run["job"], run["attempt"]) for run in runs] == [("restart_stall", 2), ("oom_all", 1)]


def test_the_list_begins_at_an_age(dossiers):
    assert (listed(dossiers / "oom", "--since=90m"), len(listed(dossiers / "oom", "--since=2000 Weeks"))) == ([], 1)


def test_status_opens_every_job(dossiers):
    for name in NAMES:
        assert output_of("status", dossiers / name).startswith("job ")
