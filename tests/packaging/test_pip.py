"""The wheel, and the commands that the README shows."""

import re
import runpy
import shutil
import sys
import sysconfig
import zipfile

import pytest

from harness import ROOT

# pip builds with the hatchling of these tests, and asks no index.
OFFLINE = {"PIP_NO_BUILD_ISOLATION": "off", "PIP_NO_INDEX": 1, "PYTHONPATH": sysconfig.get_path("purelib")}


@pytest.fixture
def environment(shell, tmp_path):
    shell(f"{sys.executable} -m venv environment")
    return tmp_path / "environment/bin"


def readme_commands():
    """The indented lines, less comments and the report that follows a prompt."""
    commands = []
    for block in re.findall(r"\n\n((?: {4}.*\n)+)", (ROOT / "README.md").read_text()):
        lines = [line.split("  #")[0].strip() for line in block.splitlines()]
        commands += [lines[0].removeprefix("$ ")] if lines[0].startswith("$ ") else lines
    return commands


def test_the_commands_of_the_readme(shell, environment, backend, tmp_path, expect_demo):
    """Over the simulator's PyTorch, with a healthy example for train.py."""
    (environment / "torchrun").write_text(f'#!/bin/sh\nexec {environment}/python -m torch.distributed.run "$@"\n')
    (environment / "torchrun").chmod(0o755)
    shutil.copy(ROOT / "examples/healthy.py", tmp_path / "train.py")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    simulated = {name: backend.environment()[name] for name in ("CUDASIM_LIB", "LD_LIBRARY_PATH", "PYTHONPATH")}
    simulated["CUDASIM_DEVICES"] = 8
    failing, install, run, demo, report, make_demo, *make_tests, preload, status, watch = readme_commands()

    shell(install, cwd=ROOT, path=environment, env=OFFLINE)
    assert shell("ncclguard path", path=environment) == f"{environment.parent}/lib/libncclguard.so\n"
    enable = 'ncclguard run -- python -c "import ncclguard; print(ncclguard.enable_salvage())"'
    assert shell(enable, path=environment, env={"PYTHONPATH": None}) == "True\n"
    for healthy in (run, preload):
        assert "ncclguard" not in shell(healthy, path=environment, env=simulated)
        assert "8 of 8 ranks" in shell(report, path=environment)
        assert ": ended at " in shell(status, path=environment)
        assert ": ended at " in shell(f"{watch} state", path=environment)
        shutil.rmtree(tmp_path / "state")
    assert "device fault on rank 1 (proved)" in shell(failing, status=1, path=environment, env=simulated)
    expect_demo(shell(demo, path=environment))
    assert "scatter_values" in shell(report, status=1, path=environment)
    expect_demo(shell(make_demo, cwd=ROOT))
    assert make_tests == ["make test", "make test-frameworks"]  # .ci/run runs both

    shell("pip uninstall --yes ncclguard", path=environment)
    assert [path for path in environment.parent.rglob("*") if "ncclguard" in str(path) and path.is_file()] == []


def test_the_wheel_is_tied_to_no_python(shell, tmp_path):
    shell(f"{sys.executable} -m hatchling build --target wheel --directory {tmp_path}", cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert re.fullmatch(r"ncclguard-[\d.]+-py3-none-linux_(x86_64|aarch64)\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        (metadata,) = [archive.read(name).decode() for name in names if name.endswith("/METADATA")]
    assert not re.search("^Requires-", metadata, re.MULTILINE)
    assert {name.rpartition("/")[0] for name in names if name.endswith((".py", "py.typed"))} == {"ncclguard"}
    assert "ncclguard/py.typed" in names
    assert {"LICENSE", "THIRD-PARTY.md", "licences.txt"} <= {name.rpartition("/")[2] for name in names}


@pytest.mark.parametrize(
    ("env", "cause"),
    [({"CXX": "false"}, "only root can install: g++ (12 or later)"), ({"PATH": ""}, "make was not found")],
    ids=["no compiler", "no make"],
)
def test_the_build_names_a_missing_tool(shell, tmp_path, env, cause):
    settings = " ".join(f"{name}={value}" for name, value in env.items())
    command = f"{settings} {sys.executable} -m hatchling build --target wheel --directory {tmp_path}"
    assert cause in shell(command, status=1, cwd=ROOT, env={"MAKEFLAGS": None})


@pytest.mark.parametrize(
    ("found", "confirmed"),
    [
        ("manylinux_2_28_x86_64", True),
        ("manylinux_2_5_x86_64", True),
        ("manylinux_2_34_x86_64", False),
        ("manylinux_2_28_aarch64", False),
        ("linux_x86_64", False),
    ],
)
def test_a_tag_needs_the_word_of_auditwheel(found, confirmed):
    confirms = runpy.run_path(str(ROOT / "tools/packaging/check_tag.py"))["confirms"]
    verdict = f'x.whl is consistent with\nthe following platform tag: "{found}".'
    assert confirms(verdict, "ncclguard-1-py3-none-manylinux_2_28_x86_64.whl") == confirmed


@pytest.mark.slow
@pytest.mark.timeout(3700)
def test_from_a_git_url(shell, environment, expect_demo):
    """Builds the last commit from scratch, and needs PyPI."""
    scratch = {"BUILDDIR": None, "MAKEFLAGS": None}
    shell(f"pip install git+file://{ROOT}", path=environment, env=scratch, timeout=3600)
    expect_demo(shell("ncclguard demo", path=environment))
