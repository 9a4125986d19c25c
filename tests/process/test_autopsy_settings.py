"""What NCCLGUARD_AUTOPSY asks of the driver, and how a death waits for the dump."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from harness.sites import PROBE

ENABLE, LIGHTWEIGHT, FILE, FLAGS = "1", "3", "5", "7"  # CUcoredumpSettings
SKIP_CONTENTS = 0b101111  # all of CUCoredumpGenerationFlags but SKIP_ABORT
SCRIPT = """
import ctypes, glob, os, sys
probe, driver = map(ctypes.CDLL, sys.argv[1:3])
probe.probe_autopsy(ctypes.c_void_p(driver._handle))
if "dumping" in sys.argv:
    open(os.path.dirname(glob.glob("state/**/journal", recursive=True)[0]) + "/gpu.core", "w")
print("dying", file=sys.stderr)
probe.probe_before_death()
"""


@pytest.fixture
def start(launch, tmp_path):
    library = tmp_path / "driver.so"
    subprocess.run(["gcc", "-shared", "-fPIC", ROOT / "tests/callsite/coredump_driver.c", "-o", library], check=True)

    def start_job(*arguments, driver=library, **env):
        env = {"NCCLGUARD_AUTOPSY": 1, **env}
        return launch(sys.executable, "-c", SCRIPT, PROBE, driver, *arguments, shim=False, env=env)

    return start_job


def settings(job):
    assert job.wait().statuses == [0]
    return dict(line.split("=", 1) for line in job.stdout.splitlines())


def test_the_dump_goes_beside_the_journal_without_contents_and_with_its_abort(start):
    job = start()
    asked = settings(job)
    (journal,) = job.dossiers.rglob("journal")
    assert asked == {FLAGS: str(SKIP_CONTENTS), FILE: str(journal.with_name("gpu.core")), ENABLE: "1"}
    assert job.stderr == "dying\n"


@pytest.mark.parametrize("value", [None, 0])
def test_off_by_default(start, value):
    assert settings(start(NCCLGUARD_AUTOPSY=value)) == {}


def test_a_driver_without_flags_gets_the_older_setting(start):
    assert list(settings(start(REFUSE=f"{FLAGS}:1"))) == [LIGHTWEIGHT, FILE, ENABLE]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"REFUSE": f"{FLAGS}:800"}, "already set up"),
        ({"REFUSE": f"{FILE}:999"}, "refused"),
        ({"driver": "libm.so.6"}, "lacks the core dump calls"),
        ({"NCCLGUARD_DIR": "100%p"}, "'%'"),
    ],
)
def test_it_stays_off_and_says_why(start, options, reason):
    job = start(**options)
    assert ENABLE not in settings(job)
    assert "NCCLGUARD_AUTOPSY has no effect" in job.stderr and reason in job.stderr


def test_a_death_waits_for_a_dump_that_has_begun(start):
    job = start("dumping")
    job.wait_for("dying")
    stat = Path(f"/proc/{job.ranks[0].pid}/stat")
    job.wait_until(lambda: ") S " in stat.read_text(), "the wait for the dump")
    with pytest.raises(subprocess.TimeoutExpired):
        job.ranks[0].process.wait(timeout=2)
