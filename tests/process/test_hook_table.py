"""Holds the shim's table of NCCL calls against the nccl.h that it was built with."""

import re
import subprocess

import pytest

from harness import ROOT, SHIM
from harness.toolkit import NCCL_HOME

HANDLES = {"ncclComm_t", "ncclWindow_t", "cudaStream_t", "CUstream"}


def without_comments(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)


def passed_as(parameter):
    """What decides how an argument is passed: its type, with all pointers alike."""
    words = [word for word in re.findall(r"\w+", parameter) if word != "const"]
    return "pointer" if "*" in parameter or words[0] in HANDLES else words[0]


@pytest.fixture(scope="module")
def header():
    return without_comments(NCCL_HOME / "include/nccl.h")


@pytest.fixture(scope="module")
def declared(header):
    functions = dict(re.findall(r"\b(nccl[A-Z]\w+)\s*\(([^()]*)\)\s*;", header))
    assert "ncclAllReduce" in functions
    return {name: [passed_as(each) for each in text.split(",") if each.strip()] for name, text in functions.items()}


@pytest.fixture(scope="module")
def table():
    rows = re.findall(r"^(\w+)\((\w+)(.*?)\)$", without_comments(ROOT / "shim/hooks/nccl.def"), flags=re.MULTILINE)
    return {name: (kind, rest.split(",")[2:]) for kind, name, rest in rows}


def test_every_call_in_the_header_is_hooked_or_passed_on_purpose(declared, table):
    assert set(declared) - set(table) == set()


def test_no_call_that_takes_a_stream_is_passed(header, table):
    on_streams = re.findall(r"\b(nccl[A-Z]\w+)\s*\([^()]*cudaStream_t[^()]*\)\s*;", header)
    assert "ncclSend" in on_streams
    assert [name for name in on_streams if table[name][0] == "PASS"] == []


def test_signatures_written_into_the_table_are_the_headers(declared, table):
    written = {name: row[1] for name, row in table.items() if row[0] == "LATER_HOOK" and name in declared}
    assert written
    assert {name: [passed_as(each) for each in row] for name, row in written.items()} == {
        name: declared[name] for name in written
    }


def test_the_shim_exports_the_hooked_calls_and_no_others(table):
    exported = subprocess.run(["nm", "-D", "--defined-only", SHIM], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"\bnccl[A-Z]\w+", exported)) == {name for name, row in table.items() if row[0] != "PASS"}
