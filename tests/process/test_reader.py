"""The reader's verbs, as a user meets them."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, READER, ROOT, SHIM, read_report, reader, sanitizers
from harness.expect import await_finding, expect_finding

FAULT = BUILD / "sim/examples/device_fault"
HEALTHY = BUILD / "sim/examples/healthy"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The default dossier folder, which does not exist yet."""
    for name in [name for name in os.environ if name.startswith("NCCLGUARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    yield tmp_path / "ncclguard"
    shutil.rmtree(tmp_path / "ncclguard", ignore_errors=True)


def expect_refusal(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def test_path_names_the_shim_and_the_folder(home):
    assert reader("path").stdout == f"{SHIM.resolve()}\n"
    assert reader("path", "--dossiers").stdout == f"{home}\n"


@pytest.mark.unsanitized("address", "thread", reason="a runtime that only the shim brings cannot start behind libm")
def test_run_sets_the_environment_and_leaves_the_command_alone():
    script = 'echo "$LD_PRELOAD $NCCLGUARD_GRACE $NCCLGUARD_AUTOPSY $NCCLGUARD_DIR"; printf "%s|" "$@"; exit 7'
    words = ["[1,2]", "--", "--help", ""]
    result = reader(
        *["run", "--grace", "5", "--dir=d", "--autopsy", "sh", "-c", script, "sh", *words],
        env=os.environ | {"LD_PRELOAD": "libm.so.6"},
        cwd="/",
    )
    assert (result.returncode, result.stdout) == (7, f"libm.so.6:{SHIM.resolve()} 5 1 /d\n[1,2]|--|--help||")


def test_run_works_from_a_folder_with_a_space(tmp_path, home):
    for source, folder in ((READER, "bin"), (SHIM, "lib")):
        (tmp_path / "a b" / folder).mkdir(parents=True)
        shutil.copy(source, tmp_path / "a b" / folder)
    subprocess.run([tmp_path / "a b/bin/ncclguard", "run", FAULT], check=False, capture_output=True)
    assert read_report().kind == "device_fault"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run"], "needs a command"),
        (["run", "--grace", "soon", "true"], "--grace takes SECONDS|forever, not 'soon'"),
        (["run", "--grase=3", "true"], "--grase"),
        (["report", "--format", "xml"], "xml"),
        (["reprot"], "'reprot' is not a verb"),
        (["explain", "\x1b[2J"], "is not a kind of verdict"),
    ],
)
def test_bad_usage_gets_one_line(words, cause):
    expect_refusal(reader(*words), cause)


def test_run_says_when_the_command_is_missing():
    result = reader("run", "--", "no-such-program")
    assert result.returncode == 127
    assert "no-such-program" in result.stderr


def test_run_with_report_prints_only_its_own_failure(home):
    failed = reader("run", "--report", "--", FAULT)
    assert (failed.returncode, "device fault on rank 0" in failed.stderr) == (1, True)
    healthy = reader("run", "--report", "--", HEALTHY)
    assert (healthy.returncode, healthy.stderr) == (0, "")
    assert "left no dossier" in reader("run", "--report", "false").stderr


def test_run_with_report_follows_the_shim_to_its_fallback_folder(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "dangling").symlink_to(tmp_path / "absent")
    stderr = reader("run", "--report", "--dir", tmp_path / "dangling", "--", FAULT).stderr
    assert f"dossiers go to {tmp_path}/ncclguard-" in stderr
    assert "device fault on rank 0" in stderr


def test_run_with_report_says_that_the_shim_was_disabled(home):
    assert "the shim was disabled" in reader("run", "--report", "--disable", "--", FAULT).stderr


@pytest.mark.unsanitized("address", "thread", reason="a sanitizer keeps SIGSEGV unblocked")
def test_run_with_report_names_a_signal_that_the_shim_could_not_catch(home):
    code = """if True:
        import ctypes, signal
        ctypes.CDLL(None).ncclguard_write_dossier()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSEGV])
        ctypes.string_at(8)"""
    result = reader("run", "--report", "--", sys.executable, "-c", code)
    assert result.returncode == -signal.SIGSEGV
    assert re.search("host crash on rank 0.*died by SIGSEGV", result.stderr)


@pytest.mark.parametrize(
    ("handler", "missing"), [("/bin/true", False), ("true", False), ("/no/such", True), ("no-such", True), ("/", True)]
)
def test_run_warns_of_a_handler_that_it_cannot_find_and_goes_on(handler, missing):
    result = reader("run", "--handler", handler, "--", "true")
    assert result.returncode == 0
    assert (f"the handler {handler} is not a program" in result.stderr) == missing


def test_run_with_report_passes_on_a_signal_and_ends_by_it(home):
    command = [READER, "run", "--report", "sh", "-c", "echo up; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.terminate()
        assert process.stdout.read() == b""
        assert process.wait() == -signal.SIGTERM


def test_demo_names_its_fault_and_says_that_it_was_simulated(home):
    result = reader("demo", "--simulator")
    assert result.returncode == 0
    for part in ("on the simulator", "scatter_values", "simulated"):
        assert part in result.stdout
    assert read_report().json["run"]["simulated"]
    source = Path(re.match(r"Running (.*\.cu) on", result.stdout)[1]).read_text()
    quoted = re.search(r"launched .*?:  (.*)", read_report().text)[1]
    assert quoted in source


def test_a_job_that_only_annotated_is_the_newest(home):
    reader("run", "--", FAULT)
    code = "import ctypes; c = ctypes.CDLL(None); c.ncclguard_write_dossier(); c.ncclguard_annotate(b'step', b'1')"
    environment = sanitizers.for_program(sys.executable, {**os.environ, "LD_PRELOAD": str(SHIM)})
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert read_report().kind == "none"


def test_missing_empty_and_damaged_input_get_one_line(home):
    expect_refusal(reader("report"), "No such file")
    home.mkdir()
    expect_refusal(reader("report", home), "holds no dossier")
    (home / "journal").write_bytes(b"\xff" * 5000)
    expect_refusal(reader("report", home), "not a journal")
    expect_refusal(reader("report", "-", input="step 1\n"), "nor a log")


@pytest.mark.parametrize("size", [0, 3000], ids=["emptied", "cut"])
def test_one_damaged_rank_is_named_and_the_others_are_read(run, size):
    job = run("examples/healthy.cu", ranks=3)
    (journal,) = job.dossiers.glob("*/*-r1-*/journal")
    os.truncate(journal, size)
    report = job.report()
    assert (report.kind, report.exit_code) == ("none", 3)
    assert str(journal) in report.text
    assert {0, 2} <= {process["rank"] for process in report.json["processes"]}


def test_the_newest_jobs_latest_failure_is_reported_and_flags_choose_others(home):
    for job, program in (("old", HEALTHY), ("new", FAULT), ("new", HEALTHY)):
        reader("run", "--job", job, program)
    report = read_report()
    assert (report.json["run"]["job"], report.json["run"]["attempt"], report.kind) == ("new", 1, "device_fault")
    assert "attempt 2, job old attempt 1" in report.text
    assert read_report("--attempt", "2").kind == read_report("--job", "old").kind == "none"
    expect_refusal(reader("report", "--job", "other"), "no job 'other'")
    expect_refusal(reader("report", "--attempt", "3"), "no attempt 3")
    runs = json.loads(reader("list", "--format", "json").stdout)["runs"]
    assert [(run["job"], run["attempt"], run["kind"]) for run in runs] == [
        ("old", 1, "none"),
        ("new", 1, "device_fault"),
        ("new", 2, "none"),
    ]
    assert len(reader("list").stdout.splitlines()) == 1 + len(runs)


def test_text_from_the_job_stays_text(home):
    reader("run", "--job", "a\x1b[2Jb", "--node", os.fsdecode(b"n\xff\x1b"), FAULT)
    for verb in (["report"], ["report", "--format", "json"], ["list"], ["dump"]):
        output = subprocess.run([READER, *verb], capture_output=True, check=False).stdout.decode()
        assert output
        assert "\x1b" not in output


@pytest.mark.parametrize(
    "prefix", ["0: ", "[default0]:", "\x1b[36m(Worker pid=7)\x1b[0m ", "2025-01-01T00:00:00Z stderr F "]
)
def test_a_prefixed_log_is_read_from_standard_input(home, prefix):
    log = "".join(prefix + line for line in reader("run", FAULT).stderr.splitlines(keepends=True))
    verdict = json.loads(reader("report", "--format", "json", "-", input=log).stdout)["verdict"]
    assert (verdict["kind"], verdict["kernel"]) == ("device_fault", read_report().verdict["kernel"])


def test_dump_and_report_work_on_a_live_job_and_state_records_agree(launch, tmp_path):
    settings = {"NCCLGUARD_STALL": 6, "NCCLGUARD_LOCAL_DIR": tmp_path / "local"}
    job = launch("tests/programs/collectives_healthy.cu", "long_compile", ranks=2, env=settings, timeout=150)
    job.reach_gate("pause", rank=1)
    job.wait_for("ncclguard: {", rank=0)
    assert read_report(tmp_path / "local").json["run"]["ended"] is None
    (waiter,) = json.loads(reader("dump", "--format", "json", "--rank", "0", tmp_path / "local").stdout)["processes"]
    assert waiter["process"][0]["state"] == "is running"
    assert "main thread" in reader("dump", "--rank", "1", tmp_path / "local").stdout
    # An idle rank writes its record about every 30 s.
    await_finding(job, "rank_stalled", [1])
    job.kill()
    shutil.rmtree(tmp_path / "local")
    expect_finding(job.report(), "rank_stalled", [1])


def test_a_progress_bar_is_drawn_and_erased_on_a_terminal_only(home):
    reader("run", HEALTHY)
    (journal,) = home.glob("*/*/journal")
    for copy in range(299):
        (home / f"copy{copy}").mkdir()
        (home / f"copy{copy}/journal").symlink_to(journal)
    piped = reader("report")
    assert (piped.returncode, piped.stderr) == (0, "")
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([READER, "report"], stdout=subprocess.PIPE, stderr=terminal, text=True) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):  # EIO once the reader has ended
            while piece := stream.read(4096):
                shown += piece
        assert process.stdout.read() == piped.stdout
    *bars, erased = filter(None, shown.decode().split("\r"))
    counts = [int(re.fullmatch(r"reading \[#* *\] (\d+) of 300", bar)[1]) for bar in bars]
    assert counts == list(range(3, 300, 3))
    assert f"[{'#' * 20:40}] 150 of 300" in shown.decode()
    assert erased == " " * len(bars[-1])


def test_every_kind_is_explained():
    kinds = [line.split()[0] for line in reader("explain").stdout.splitlines()]
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    assert kinds == schema["$defs"]["finding"]["properties"]["kind"]["enum"]
    for kind in kinds:
        page = reader("explain", kind).stdout
        assert page.startswith(kind + "\n\n")
        assert "##" not in page
    assert reader("explain", "NCCL", "error").stdout.startswith("nccl_error")
