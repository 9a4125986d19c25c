"""The build's check of the crash path's imports refuses what it should."""

import os
import subprocess

import pytest

from harness import ROOT

FOLDER = ROOT / "shim/crash"


@pytest.mark.parametrize(
    ("code", "refused"),
    [
        ("getpid()", None),
        ("malloc(1)", "malloc"),
        ("new int", "_Znwm"),
        ('printf("%d", 1)', "printf"),
        ("pthread_mutex_lock(lock)", "pthread_mutex_lock"),
    ],
)
def test_an_import_off_the_list_fails_the_build(tmp_path, code, refused):
    headers = "".join(f"#include <{name}.h>\n" for name in ("pthread", "stdio", "stdlib", "unistd"))
    source = f"{headers}auto use(pthread_mutex_t* lock) {{ return {code}; }}"
    compiler = [*os.environ.get("CXX", "c++").split(), "-xc++", "-c", "-", "-o", tmp_path / "use.o"]
    subprocess.run(compiler, input=source, text=True, check=True)
    command = [FOLDER / "check-imports", FOLDER / "crash_path.imports", tmp_path / "use.o"]
    check = subprocess.run(command, capture_output=True, text=True, check=False)
    assert check.returncode == (1 if refused else 0)
    assert (refused or "") in check.stderr
