"""What the shim brings into every process that preloads it."""

import re
import subprocess

import pytest

from harness import BUILD, READER, ROOT, SHIM

GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so\.\d+|ld-linux.*")
without_sanitizers = pytest.mark.unsanitized("address", "thread", reason="a sanitizer brings its own library")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(flag, binary=SHIM):
    return {line.split()[-1] for line in output("nm", "--dynamic", flag, binary).splitlines()}


@without_sanitizers
@pytest.mark.parametrize("binary", [SHIM, READER], ids=["shim", "reader"])
def test_needs_only_glibc(binary):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "--dynamic", binary))
    assert "libc.so.6" in needed
    assert [name for name in needed if not GLIBC.fullmatch(name)] == []


def test_exports_exactly_the_allow_list():
    lists = [*(BUILD / "obj/shim/hooks").glob("*.exports"), ROOT / "shim/hooks/process.exports"]
    allowed = {name for path in lists for name in path.read_text().split()}
    assert {"abort", "dlsym", "ncclAllReduce", "cudaEventQuery"} <= allowed
    # A name with a version would read NAME@VERSION, and would not take the place of cudart's.
    assert symbols("--defined-only") == allowed


def test_exports_nothing_of_the_cpp_runtime():
    assert [name for name in symbols("--defined-only") if name.startswith(("_Z", "__cxa_", "_Unwind_"))] == []


@without_sanitizers
def test_imports_only_from_glibc():
    lines = output("nm", "--dynamic", "--undefined-only", SHIM).splitlines()
    required = [name for kind, name in map(str.split, lines) if kind == "U"]
    assert required
    assert [name for name in required if "@GLIBC_2" not in name] == []


def test_asks_for_no_executable_stack():
    (stack,) = [line for line in output("readelf", "--segments", "--wide", SHIM).splitlines() if "GNU_STACK" in line]
    assert stack.split()[-2] == "RW"


@without_sanitizers
def test_the_variables_that_each_launch_reads_lie_on_one_page():
    """A pattern of state.ld that no longer matches would only make launches slower."""
    script = (ROOT / "shim/state.ld").read_text()
    names = re.findall(r"\*\d+(g_\w+)E", script)
    lines = output("nm", "--demangle", SHIM).splitlines()
    (start,) = (int(line.split()[0], 16) for line in lines if line.endswith(" ncclguard_data"))
    assert len(names) > 5
    for name in names:
        assert any(line.endswith(f"::{name}") and 0 <= int(line.split()[0], 16) - start < 4096 for line in lines), name
