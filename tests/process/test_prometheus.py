"""The metrics and examples/monitoring, with a real Prometheus and node exporter on loopback."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from harness import DEPS, READER, ROOT, marked, wait_until
from harness.ports import reserve_port

JOB = "tests/scenarios/jobs/watched.py"
ALERTS = ROOT / "examples/monitoring/alerts.yml"
DASHBOARD = ROOT / "examples/monitoring/dashboard.json"

ODD = os.fsdecode(b'"} 1\nup{a="\\n {{ .X }}\x1b[2J\xff\xc3\xa9\\')
ODD_AS_SHOWN = r'"} 1\nup{a="\n {{ .X }}\x1b[2J\xffé' + "\\"


def program(name):
    found = shutil.which(name, path=f"{DEPS}/prometheus/usr/bin{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip(f"needs {name}, which tests/process/get-prometheus unpacks")


def read(path):
    return path.read_text(encoding="utf-8") if path.exists() else ""


def promtool(*arguments, text=""):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Monitoring:
    """A Prometheus with the shipped rules, which scrapes a node exporter, which reads the files in `collected`."""

    def __init__(self, folder, undo):
        self.undo = undo
        self.servers = []
        self.collected = folder / "collected"
        self.collected.mkdir()
        exporter = self.serve(
            "prometheus-node-exporter",
            "--collector.disable-defaults",
            "--collector.textfile",
            f"--collector.textfile.directory={self.collected}",
        )
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "250ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        self.address = self.serve(
            "prometheus", f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        )

    def start(self, *command):
        process = self.undo.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        self.undo.callback(process.kill)
        return process

    def serve(self, name, *flags):
        path = program(name)
        port, token = reserve_port()
        self.undo.enter_context(token)
        self.servers.append(self.start(path, f"--web.listen-address=127.0.0.1:{port}", "--log.level=warn", *flags))
        return f"127.0.0.1:{port}"

    def watch(self, job, name):
        job.wait_for("stepping")
        return self.start(READER, "watch", job.dossiers, "--interval=0.2", f"--metrics={self.collected}/{name}.prom")

    def get(self, path, **parameters):
        url = f"http://{self.address}/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as answer:
            return answer.read()

    def is_ready(self):
        assert [server.poll() for server in self.servers] == [None, None]
        with contextlib.suppress(urllib.error.URLError, ConnectionError):
            return self.get("-/ready")

    def query(self, expression):
        """Each series' labels and value."""
        result = json.loads(self.get("api/v1/query", query=expression))["data"]["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def by_job(self, metric):
        return {labels["job_name"]: value for labels, value in self.query(metric)}

    def wait_for_alert(self, name, description):
        """Until this alert, and no other, is there. Returns it."""

        def alone():
            alerts = json.loads(self.get("api/v1/alerts"))["data"]["alerts"]
            seen = [(it["labels"]["alertname"], it["state"], it["annotations"]["description"]) for it in alerts]
            print(seen)
            return seen == [(name, "firing", description)] and alerts[0]

        return wait_until(alone, name, interval=0.25)


@pytest.fixture
def monitoring(tmp_path):
    with contextlib.ExitStack() as undo:
        yield Monitoring(tmp_path, undo)


def expect_a_working_dashboard(monitoring, job_name, metrics):
    dashboard = json.loads(DASHBOARD.read_text())
    exported = set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))
    assert set(re.findall(r"ncclguard_\w+", DASHBOARD.read_text())) <= exported

    variables = {variable["name"]: variable["query"] for variable in dashboard["templating"]["list"]}
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variables["job_name"]).groups()
    assert job_name in [labels[label] for labels, _ in monitoring.query(metric)]
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            found = monitoring.query(target["expr"].replace('"$job_name"', json.dumps(job_name)))
            assert found or panel["title"] == "Stragglers", panel["title"]
            for labels, _ in found:
                assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= set(labels)


def test_jobs_that_hang_fail_and_end_well_side_by_side(launch, monitoring):
    """One test, because Prometheus takes five seconds to start scraping."""
    name, node = "job" + ODD_AS_SHOWN, "node" + ODD_AS_SHOWN
    odd = {"NCCLGUARD_JOB": "job" + ODD, "NCCLGUARD_NODE": "node" + ODD}
    sick = launch(JOB, ranks=2, env={"NCCLGUARD_STALL": 2, **odd})
    healthy = launch(JOB, ranks=2, env={"NCCLGUARD_JOB": "healthy"})
    watchers = [monitoring.watch(sick, "sick"), monitoring.watch(healthy, "healthy")]
    wait_until(lambda: "\nncclguard_step_duration_seconds{" in read(monitoring.collected / "sick.prom"), "a pace")

    sick.open_gate("hang")
    wait_until(monitoring.is_ready, "Prometheus")
    where = f"on rank 1 ({node}) at {marked(JOB, 'hang')}"
    alert = monitoring.wait_for_alert(
        "NcclguardJobHung", f"rank_stalled {where}; action: investigate. Run `ncclguard status` for more."
    )
    assert (alert["labels"]["job_name"], alert["annotations"]["summary"]) == (name, f"Job {name} hangs")
    wait_until(lambda: monitoring.by_job("ncclguard_hung") == {name: 1, "healthy": 0}, "both jobs")
    awaited = wait_until(lambda: monitoring.query("ncclguard_awaited_rank"), "the awaited rank")
    assert [(labels["job_name"], labels["rank"], labels["node"]) for labels, _ in awaited] == [(name, "1", node)]
    metrics = read(monitoring.collected / "sick.prom")
    promtool("check", "metrics", text=metrics)
    expect_a_working_dashboard(monitoring, name, metrics)

    healthy.open_gate("stop")
    sick.open_gate("fail")
    (sick.folder / "hang").unlink()
    wait_until(lambda: sick.ranks[1].status, "the failure")
    sick.kill()
    assert [watcher.wait(60) for watcher in watchers] == [1, 0]
    wait_until(lambda: monitoring.by_job("ncclguard_running") == {name: 0, "healthy": 0}, "both ends")
    where = f"on rank 1 ({node}) at {marked(JOB, 'fail')}"
    monitoring.wait_for_alert(
        "NcclguardJobFailed", f"exception {where}; action: fix_code. Run `ncclguard report` for more."
    )
    promtool("check", "metrics", text=read(monitoring.collected / "sick.prom"))
    assert monitoring.query("max_over_time(node_textfile_scrape_error[1h])")[0][1] == 0
    assert monitoring.query("count_over_time(ALERTS{job_name='healthy'}[1h])") == []


def test_promtool_accepts_the_rules():
    promtool("check", "rules", "--lint-fatal", ALERTS)


MINUTES = 90
NONE = {"kind": "none", "action": "none", "confidence": "proved"}
STALL = {"kind": "rank_stalled", "action": "investigate", "confidence": "likely", "ranks": "3", "node": "b"}
FAULT = {**STALL, "kind": "device_fault", "action": "fix_code", "confidence": "proved", "site": "train.py:88"}
BROKEN = {**STALL, "kind": "hardware", "action": "drain", "confidence": "proved"}
UNKNOWN = {"kind": "unknown", "action": "investigate", "confidence": "unknown"}
TERMINATED = {"kind": "terminated", "action": "retry", "confidence": "proved"}


def exported(instance, *, ends=None, killed=None, hangs=None, verdict=NONE, slow=None, by_cron=False):
    """One node's file, minute by minute. The verdict comes with the hang or the end. `slow` is (ratio, from, until)."""
    never = MINUTES + 1
    ends, killed, hangs = (never if minute is None else minute for minute in (ends, killed, hangs))
    ratio, slow_from, slow_until = slow or (0, never, never)
    series = {}
    for minute in range(MINUTES + 1):
        written = min(minute, ends, killed)
        shown = verdict if written >= min(hangs, ends) else NONE
        samples = [
            ("refresh_timestamp_seconds", {}, 60 * (minute if by_cron else written)),
            ("running", {}, int(written < ends)),
            ("hung", {}, int(hangs <= written < ends)),
            ("verdict", shown, int(shown != NONE)),
        ]
        if written == ends:
            samples.append(("end_timestamp_seconds", {}, 60 * ends))
        if slow_from <= written < slow_until:
            samples.append(("straggler_lost_ratio", {"rank": "3", "node": "b", "on": "gpu", "action": "drain"}, ratio))
        now = {}
        for metric, own, value in samples:
            labels = {"job": "node", "instance": instance, "job_name": "train", **own}
            now[f"ncclguard_{metric}{{{','.join(f'{key}={text!r}' for key, text in labels.items())}}}"] = str(value)
        for key in {*series, *now}:
            series.setdefault(key, ["_"] * minute).append(now.get(key, "stale"))
    return [{"series": key, "values": " ".join(values)} for key, values in series.items()]


def both(**story):
    return exported("a", **story) + exported("b", **story)


HUNG = ("NcclguardJobHung", {"severity": "critical"}, "Job train hangs")
FAILED = ("NcclguardJobFailed", {"severity": "critical"}, "Job train failed")
DRAIN = ("NcclguardDrainNode", {"severity": "critical", "node": "b"}, "Drain b")
SLOW = ("NcclguardStraggler", {"severity": "warning"}, "Job train loses 12% of its time to a slow rank")
STALE = ("NcclguardWatcherStale", {"severity": "warning"}, "Job train is no longer watched")
STATUS, REPORT = "Run `ncclguard status` for more.", "Run `ncclguard report` for more."
STALLED = "rank_stalled on rank 3 (b); action: investigate. "
FAULTED = "device_fault on rank 3 (b) at train.py:88; action: fix_code. "
UNWATCHED = (
    "Its metrics were last written on a, 5m 0s ago. "
    "The watcher was killed, or cannot read the dossiers or write its file."
)

# The files, and each alert with the minutes in which it fires and its first description. Nothing else may fire.
STORIES = {
    "healthy": (both(), []),
    "ends well": (both(ends=10), []),
    "preempted": (both(ends=10, verdict=TERMINATED), []),
    "hangs until it is cancelled": (
        both(hangs=10, ends=30, verdict=STALL),
        [(HUNG, range(10, 30), STALLED + STATUS), (FAILED, range(30, 45), STALLED + REPORT)],
    ),
    "fails": (both(ends=10, verdict=FAULT), [(FAILED, range(10, 25), FAULTED + REPORT)]),
    "fails, and its file is written again and again": (
        exported("a", ends=10, verdict=FAULT, by_cron=True),
        [(FAILED, range(10, 25), FAULTED + REPORT)],
    ),
    "fails, and no cause is known": (
        both(ends=10, verdict=UNKNOWN),
        [(FAILED, range(10, 25), "unknown; action: investigate. " + REPORT)],
    ),
    "one node knows more": (
        exported("a", ends=10, verdict=UNKNOWN) + exported("b", ends=10, verdict=FAULT),
        [(FAILED, range(10, 25), FAULTED + REPORT)],
    ),
    "fails, and hangs when run again elsewhere": (
        exported("a", ends=10, verdict=FAULT) + exported("b", hangs=20, verdict=STALL),
        [(FAILED, range(10, 25), FAULTED + REPORT), (HUNG, range(20, MINUTES + 1), STALLED + STATUS)],
    ),
    "a GPU breaks": (
        both(ends=10, verdict=BROKEN),
        [
            (FAILED, range(10, 25), "hardware on rank 3 (b); action: drain. " + REPORT),
            (DRAIN, range(10, 70), "hardware (proved) on rank 3 of job train. " + REPORT),
        ],
    ),
    "slow until it ends": (
        both(slow=(0.12, 5, MINUTES), ends=30),
        [(SLOW, range(15, 30), "Rank 3 (b) is slow on the gpu; action: drain. " + REPORT)],
    ),
    "slow for a short while": (both(slow=(0.12, 5, 14)), []),
    "a little slow": (both(slow=(0.03, 5, MINUTES)), []),
    "the watcher is killed": (exported("a", killed=10), [(STALE, range(15, 70), UNWATCHED)]),
    "the watcher of a slow job is killed": (
        exported("a", killed=10, slow=(0.12, 8, MINUTES)),
        [(STALE, range(15, 70), UNWATCHED)],
    ),
    "the watcher of a hung job is killed": (
        exported("a", hangs=8, killed=10, verdict=STALL),
        [(HUNG, range(8, 15), STALLED + STATUS), (STALE, range(15, 70), UNWATCHED)],
    ),
    "all watchers are killed": (
        exported("a", killed=10) + exported("b", killed=9),
        [(STALE, range(15, 70), UNWATCHED)],
    ),
    "another watcher sees the job to its end": (exported("a", killed=10) + exported("b", ends=30), []),
}


@pytest.mark.parametrize("story", STORIES)
def test_when_the_alerts_fire(tmp_path, story):
    series, expected = STORIES[story]
    firing = [
        {
            "expr": "count by (alertname) (ALERTS{alertstate='firing'})",
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": f"{{alertname='{name}'}}", "value": 1}
                for (name, _, _), when, _ in expected
                if minute in when
            ],
        }
        for minute in range(MINUTES + 1)
    ]
    wording = [
        {
            "alertname": name,
            "eval_time": f"{when.start}m",
            "exp_alerts": [
                {
                    "exp_labels": {"job_name": "train", **labels},
                    "exp_annotations": {"summary": summary, "description": description},
                }
            ],
        }
        for (name, labels, summary), when, description in expected
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": firing, "alert_rule_test": wording}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")
