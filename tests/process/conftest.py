import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).with_name("sources")


@pytest.fixture
def build(tmp_path):
    """Compiles a C file of sources/ into a program or a library."""

    def compile_c(source, output, *flags):
        kind = ["-shared", "-fPIC"] if ".so" in output else []
        subprocess.run(["cc", *kind, SOURCES / source, "-o", tmp_path / output, *flags], check=True)
        return tmp_path / output

    return compile_c
