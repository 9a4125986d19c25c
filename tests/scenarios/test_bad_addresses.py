"""A report says which address the GPU refused and what lay there, and uses that to choose among busy streams."""

import re

import pytest

from harness import Line, marked
from harness.expect import expect_fault, expect_finding, expect_mentions
from harness.report import read_report

PROGRAM = "tests/programs/bad_addresses.cu"
NOT_OBSERVED = {"address": None, "access": None, "pc_offset": None, "allocation": None}
PAGE = 4096


def touched(job):
    return int(re.search(r"address (\w+)", job.stdout)[1], 16)


def first_kernel(report):
    return (report.verdict["kernel"] or report.verdict["candidates"][0]["kernel"]).partition("(")[0]


@pytest.mark.parametrize(
    ("case", "access", "relation", "words"),
    [
        ("null", "read", "null", "read of page 0x0, a null pointer"),
        ("far", "write", "far", "write to page 0x\\w+, far from every allocation"),
        ("stray", "write", "far", "its arguments alone can lead to the faulting address"),
        ("past_the_end", "write", "past_end", r"just past the end of the 4(\.0)? MiB allocated at mappings.cuh:\d+"),
        ("into_freed", "write", "past_end", "just past the end"),
        ("before_the_start", "read", "before_start", "just before the start"),
    ],
)
def test_the_page_and_its_neighbour_are_told(run, case, access, relation, words):
    job = run(PROGRAM, case, ranks=1)
    report = job.report()
    expect_finding(report, "device_fault", [0])
    fault = report.verdict["fault"]
    assert (int(fault["address"], 16), fault["address_kind"]) == (touched(job) // PAGE * PAGE, "page")
    assert (fault["access"], fault["allocation"]["relation"]) == (access, relation)
    assert report.verdict["action"] == "investigate"
    assert "keep_busy" not in (report.verdict["kernel"] or "")
    expect_mentions(report, words)
    if case not in ("null", "far"):
        assert first_kernel(report) == f"{access}_at"


def test_a_use_after_free_names_the_kernel_and_both_lines(run):
    job = run(PROGRAM, "freed", ranks=1)
    log = job.folder / "job.txt"
    log.write_text(job.stderr)
    for report in (job.report(), read_report(log)):
        expect_fault(report, [0], "read_at", marked(PROGRAM, "read"), stream=r"^stream \d")
        allocation = report.verdict["fault"]["allocation"]
        assert (allocation["relation"], allocation["bytes"], allocation["distance"]) == ("freed", 64 << 20, 32 << 20)
        assert Line.of(allocation["site"]) == marked(PROGRAM, "allocate_freed")
        assert Line.of(allocation["freed_at"]) == marked(PROGRAM, "free")
        assert report.verdict["action"] == "fix_code"


def test_the_faulting_instruction_names_its_kernel_among_busy_streams(run):
    job = run(PROGRAM, "misaligned", ranks=1)
    report = job.report()
    expect_fault(report, [0], "write_at", marked(PROGRAM, "write"), stream=r"^stream \d")
    assert (report.verdict["confidence"], report.verdict["candidates"]) == ("proved", [])
    fault = report.verdict["fault"]
    assert (int(fault["address"], 16), fault["address_kind"], fault["access"]) == (touched(job), "exact", None)
    assert (fault["allocation"]["relation"], fault["allocation"]["distance"]) == ("inside", 1001)
    assert fault["pc_offset"] > 0


def test_memory_whose_free_is_waiting_for_the_kernel_is_live(run):
    allocation = run(PROGRAM, "before_a_free", ranks=1).report().verdict["fault"]["allocation"]
    assert (allocation["relation"], allocation["bytes"]) == ("inside", PAGE)


def test_a_misaligned_address_in_managed_memory_is_tied_to_no_other_allocation(run):
    job = run(PROGRAM, "managed", ranks=1)
    fault = job.report().verdict["fault"]
    assert (int(fault["address"], 16), fault["allocation"]) == (touched(job), None)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("case", "env"),
    [
        ("freed", {"CUDASIM_INJECT": "call=READ_MMU_FAULT_INFO,code=86"}),
        ("misaligned", {"CUDASIM_INJECT": "call=READ_ALL_SM_ERROR_STATES,code=86"}),
        ("misaligned", {"CUDASIM_LONGER_REPLY": 8}),
    ],
    ids=["a sandbox refuses the page", "the driver refuses the states", "another layout"],
)
def test_a_driver_that_answers_otherwise_leaves_it_not_observed(run, case, env):
    job = run(PROGRAM, case, ranks=1, env=env)
    assert job.statuses == [1]
    report = job.report()
    expect_finding(report, "device_fault", [0])
    assert (report.verdict["fault"], report.verdict["kernel"]) == (NOT_OBSERVED, None)
    expect_mentions(report, "address not observed")
