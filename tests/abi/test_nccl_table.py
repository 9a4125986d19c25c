"""Holds the shim's table of NCCL calls against the nccl.h that it was built with, and against the newest."""

import re
import subprocess

import pytest

from harness import ROOT, SHIM
from harness.toolkit import CUDA_HOME, NCCL_HOME, newest, without_comments

HANDLES = {"ncclComm_t", "ncclWindow_t", "cudaStream_t", "CUstream"}


def passed_as(parameter):
    """What decides how an argument is passed: its type, with all pointers alike."""
    words = [word for word in re.findall(r"\w+", parameter) if word != "const"]
    return "pointer" if "*" in parameter or words[0] in HANDLES else words[0]


@pytest.fixture(scope="module", params=["built", "newest"])
def header(request):
    return without_comments(NCCL_HOME / "include/nccl.h" if request.param == "built" else newest("include/nccl.h"))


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


def exported(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True)
    return set(re.findall(r"\bnccl[A-Z]\w+", listing.stdout))


def test_the_shim_exports_the_hooked_calls_and_no_others(table):
    assert exported(SHIM) == {name for name, row in table.items() if row[0] != "PASS"}


def test_every_export_of_the_newest_library_is_in_the_table(table):
    assert exported(newest("lib/libnccl.so.2")) - set(table) == set()


def test_a_collectives_configuration_is_read_where_the_newest_header_has_it():
    checks = """#include <nccl.h>
#include "comm/request.h"
using Own = ncclguard::comm::CollectiveConfig;
static_assert(offsetof(Own, cta_policy) == offsetof(ncclCollConfig_t, CTAPolicy));"""
    folders = [newest("include/nccl.h").parent, CUDA_HOME / "include", ROOT / "shim", ROOT / "include"]
    command = ["g++", "-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders), "-x", "c++", "-"]
    subprocess.run(command, input=checks, text=True, check=True)
