import subprocess

import pytest

from harness.programs import SOURCES


@pytest.fixture
def build(tmp_path):
    """Compiles a C file of sources/ into a program or a library."""

    def compile_c(source, output, *flags):
        kind = ["-shared", "-fPIC"] if ".so" in output else []
        subprocess.run(["cc", *kind, SOURCES / source, "-o", tmp_path / output, *flags], check=True)
        return tmp_path / output

    return compile_c
