import subprocess
from pathlib import Path

import pytest

from harness.ports import reserve_port
from harness.programs import SOURCES


@pytest.fixture
def build(tmp_path):
    """Compiles a C file of sources/ into a program or a library."""

    def compile_c(source, output, *flags):
        kind = ["-shared", "-fPIC"] if ".so" in output else []
        subprocess.run(["cc", *kind, SOURCES / source, "-o", tmp_path / output, *flags], check=True)
        return tmp_path / output

    return compile_c


@pytest.fixture
def store():
    """Where the ranks that a test starts by itself meet."""
    port, token = reserve_port()
    with token:
        yield {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


@pytest.fixture
def small_disk(tmp_path):
    """Mounts a tmpfs with the given options in a namespace of its own, and returns a path that leads into it."""
    holders = []

    def mount(options):
        point = tmp_path / f"disk{len(holders)}"
        point.mkdir()
        script = f'mount -t tmpfs -o mode=755,{options} none "$0" && echo mounted && exec cat'
        command = ["unshare", "-rm", "sh", "-c", script, point]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not holders[-1].stdout.readline():
            pytest.skip("needs user namespaces")
        return Path(f"/proc/{holders[-1].pid}/root{point}")

    yield mount
    for holder in holders:
        holder.communicate()
