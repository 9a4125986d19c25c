"""mk/setup, against stand-ins for id, sudo and apt-get. Nothing is installed."""

import shutil
import subprocess

import pytest

from harness import ROOT
from harness.programs import real_program

TOOLS = ["bash", "sh", "env", "dirname", "grep", "cut", "awk", "make", "find", "mkdir", "touch", "g++"]
PACKAGES = """
build apt g++ header:span
build apt libabsent-dev header:absent/absent.h
build apt absent-tool command:absent-tool
build cuda nvidia-cuda-nvcc==13.0.88
build nccl nvidia-nccl-cu13==2.28.9
test apt libtest-dev header:absent/test.h
"""


class Machine:
    """A copy of the build's files, a toolkit, and a PATH with only what the test puts there."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "mk", folder / "mk")
        shutil.copy(ROOT / "Makefile", folder)
        (folder / "tests").mkdir()
        shutil.copy(ROOT / "tests/part.mk", folder / "tests")
        (folder / "mk/packages.txt").write_text(PACKAGES)
        (folder / "bin").mkdir()
        for name in TOOLS:
            (folder / "bin" / name).symlink_to(real_program(name))
        self.command("apt-get", f'echo "$*" >>{folder}/apt.log')
        self.command("id", "echo 1000")
        self.toolkit(cuda=13000, nccl=22809)

    def command(self, name, body):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def toolkit(self, cuda, nccl):
        files = {
            "bin/nvcc": "",
            "include/cuda.h": f"#define CUDA_VERSION {cuda}\n",
            "include/nccl.h": f"#define NCCL_VERSION_CODE {nccl}\n",
        }
        for name, text in files.items():
            (self.folder / "toolkit" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "toolkit" / name).write_text(text)

    def make(self, *arguments):
        command = ["make", "CUDA_SEARCH=toolkit", "NCCL_SEARCH=toolkit", *arguments]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, cwd=self.folder, env={"PATH": str(self.folder / "bin")}, **options)

    @property
    def apt_calls(self):
        log = self.folder / "apt.log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("sudo", [None, "exit 1"], ids=["no sudo", "sudo refuses"])
@pytest.mark.parametrize(("target", "more"), [("demo", ""), ("test", " libtest-dev")])
def test_without_root_it_prints_the_one_command(machine, target, more, sudo):
    if sudo:
        machine.command("sudo", sudo)
    done = machine.make(target)
    assert done.returncode != 0
    assert f"\nsudo apt-get update && sudo apt-get install -y libabsent-dev absent-tool{more}\n" in done.stderr
    assert machine.apt_calls == []


@pytest.mark.parametrize(("name", "body"), [("id", "echo 0"), ("sudo", '[ "$1" = -n ] || exec "$@"')])
def test_with_root_it_installs_and_names_only_what_is_missing(machine, name, body):
    machine.command(name, body)
    done = machine.make("setup")
    assert done.returncode == 0, done.stderr
    assert done.stderr.endswith("apt-get: libabsent-dev absent-tool\n")
    assert machine.apt_calls[-1] == "-qq install -y --no-install-recommends libabsent-dev absent-tool"


def test_plain_make_names_what_is_missing_and_installs_nothing(machine):
    machine.command("id", "echo 0")
    machine.toolkit(cuda=11080, nccl=21801)
    done = machine.make()
    assert done.returncode != 0
    for missing in ("libabsent-dev absent-tool", "CUDA 13", "NCCL 2.28", "make setup"):
        assert missing in done.stderr
    assert machine.apt_calls == []
    assert not (machine.folder / ".deps").exists()


def test_a_wrong_home_on_the_command_line_is_named(machine):
    done = machine.make("setup", "CUDA_HOME=/absent")
    assert done.returncode != 0
    assert "CUDA_HOME is '/absent', which has no include/cuda.h" in done.stderr


def test_without_apt_it_names_the_packages(machine):
    (machine.folder / "bin/apt-get").unlink()
    done = machine.make("setup")
    assert done.returncode != 0
    assert "no apt-get here; install this system's packages for: libabsent-dev absent-tool" in done.stderr


@pytest.mark.parametrize(("system", "wanted"), [("debian", True), ("ubuntu", False)])
def test_a_package_for_debian_alone(machine, system, wanted):
    (machine.folder / "mk/packages.txt").write_text(PACKAGES + "build debian browser command:browser\n")
    (machine.folder / "os-release").write_text(f"ID={system}\nID_LIKE=debian\n")
    assert ("browser" in machine.make("setup", "OS_RELEASE=os-release").stderr) == wanted
