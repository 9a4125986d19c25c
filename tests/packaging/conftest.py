"""These tests install the build that is there. None builds from scratch, unless it is marked slow."""

import os
import subprocess

import pytest

from harness import ROOT


@pytest.fixture(autouse=True)
def plain_build(backend):
    if os.environ.get("SANITIZE") or not backend.simulated:
        pytest.skip("only a plain build is installed, and only run over the simulator")


@pytest.fixture
def shell(tmp_path):
    """Runs a command line as a user would who has only the installed files, and checks its status."""

    def run(line, *, status=0, cwd=tmp_path, path=None, env=None, timeout=280):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL", "LD_"))}
        if "NCCL_HOME" in os.environ:
            inherited["NCCL_HOME"] = os.environ["NCCL_HOME"]
        own = {"XDG_STATE_HOME": tmp_path / "state", "TMPDIR": tmp_path, **(env or {})}
        if path:
            own["PATH"] = f"{path}:{os.environ['PATH']}"
        environment = {name: str(value) for name, value in {**inherited, **own}.items() if value is not None}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": timeout}
        done = subprocess.run(["bash", "-c", line], cwd=cwd, env=environment, **options)
        assert done.returncode in (status if isinstance(status, tuple) else (status,)), f"{line}\n{done.stdout}"
        return done.stdout

    return run


@pytest.fixture
def prefix(shell, tmp_path):
    """An installation that was staged and then moved."""
    shell(f"make install DESTDIR='{tmp_path}/staged here' PREFIX=/opt/guard", cwd=ROOT)
    return (tmp_path / "staged here/opt/guard").rename(tmp_path / "prefix")


@pytest.fixture
def expect_demo():
    def check(text):
        assert "device fault on rank 0" in text
        assert "in main:  scatter_values<<<" in text

    return check
