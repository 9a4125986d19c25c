"""Holds the shim's table of CUDA calls against the headers that it was built with, and against the newest."""

import re
import subprocess

import pytest

from harness import ROOT
from harness.toolkit import CUDA_HOME, newest, without_comments

WORK = re.compile("Memcpy|Cpy|Memset|Launch|Wait|Synchronize|Async")
FIRST_PER_THREAD_VERSION = 7000  # an older call's twin has this version


@pytest.fixture(scope="module", params=["built", "newest"])
def headers(request):
    return CUDA_HOME / "include" if request.param == "built" else newest("include/cuda.h").parent


@pytest.fixture(scope="module")
def declared(headers):
    """The parameters of each call, by name, version and whether it is for per-thread default streams."""
    pattern = r"\*\s*PFN_(cu\w+?)_v(\d+)(_pt[sd][sz])?\)\s*\(([^;]*)\);"
    found = re.findall(pattern, without_comments(headers / "cudaTypedefs.h"))
    calls = {(name, int(version), suffix): parameters for name, version, suffix, parameters in found}
    assert ("cuLaunchKernel", 4000, "") in calls
    return calls


@pytest.fixture(scope="module")
def table():
    return without_comments(ROOT / "shim/hooks/cuda.def")


@pytest.fixture(scope="module")
def hooked(table):
    """The symbol and the twin's suffix of each row, by name and version."""
    rows = re.findall(r"^(?:STREAM_)?HOOK\((\w+), (?:(_\w+), )?(\w+), (\d+),", table, flags=re.MULTILINE)
    return {(name, int(version)): (symbol, suffix) for symbol, suffix, name, version in rows}


def test_every_call_that_moves_data_launches_or_waits_is_hooked_or_passed_on_purpose(declared, table, hooked):
    def works(name, parameters):
        return re.search(r"\bCUstream \w", parameters) or (WORK.search(name) and "Node" not in name)

    working = {name for (name, _, _), parameters in declared.items() if works(name, parameters)}
    assert {"cuGraphLaunch", "cuCtxSynchronize", "cuStreamBatchMemOp"} <= working
    assert working - {name for name, _ in hooked} - set(re.findall(r"^PASS\((\w+)\)", table, re.MULTILINE)) == set()


def test_every_later_signature_of_a_hooked_call_is_hooked(declared, hooked):
    def is_later(name, version):
        return any(known == name and since < version for known, since in hooked)

    later = {(name, version) for name, version, suffix in declared if not suffix and is_later(name, version)}
    assert later
    assert later - set(hooked) == set()


def test_each_twin_for_per_thread_streams_is_hooked(declared, hooked):
    twins = {(name, version): suffix for name, version, suffix in declared if suffix}
    for (name, version), (_, suffix) in hooked.items():
        if (name, version, "") in declared:
            assert suffix == twins.get((name, max(version, FIRST_PER_THREAD_VERSION)), ""), name


def test_each_row_names_the_symbol_that_has_its_signature(headers, declared, hooked, tmp_path):
    """cuda.h declares every symbol, old ones too, for the driver's own build."""
    text = (headers / "cuda.h").read_text()
    rows = [(symbol, *key) for key, (symbol, _) in hooked.items() if (*key, "") in declared]
    rows = [row for row in rows if re.search(rf"\b{row[0]}\b", text)]
    assert len(rows) > 100
    checks = "".join(f"static_assert(alike({symbol}, PFN_{name}_v{version}()));\n" for symbol, name, version in rows)
    expect_to_compile(tmp_path, headers, checks, "-D__CUDA_API_VERSION_INTERNAL")


def test_signatures_written_beside_the_table_are_the_headers(headers, declared, tmp_path):
    source = without_comments(ROOT / "shim/hooks/cuda_table.cpp")
    written = re.findall(r"using (PFN_(\w+)_v(\d+)) =\s+([^;]+);", source)
    pairs = [(alias, own) for alias, name, version, own in written if (name, int(version), "") in declared]
    assert pairs
    checks = "".join(f"static_assert(alike(static_cast<{own}>(nullptr), {alias}()));\n" for alias, own in pairs)
    expect_to_compile(tmp_path, headers, checks, "-D__CUDA_API_VERSION_INTERNAL")


def expect_to_compile(folder, headers, checks, *flags):
    """`alike` says whether two functions take arguments of the same sizes."""
    source = folder / "check.cpp"
    source.write_text(f"""#include <cudaTypedefs.h>
#include <utility>
template <class... A, class... B>
constexpr bool alike(CUresult (*)(A...), CUresult (*)(B...)) {{
  return std::is_same_v<std::index_sequence<sizeof(A)...>, std::index_sequence<sizeof(B)...>>;
}}
{checks}""")
    command = ["g++", "-std=c++20", "-fsyntax-only", "-w", f"-I{headers}", *flags, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
