"""What the shim adds to a stream must not break a capture, an overlap or an error code, and must outlast a fault."""

import pytest

from harness import SHIM, marked
from harness.compare import run_beside_plain
from harness.expect import expect_fault, expect_healthy, expect_nothing_found

PROGRAM = "tests/programs/cuda_hazards.cu"
WILD_STORE = marked(PROGRAM, "wild store")
MODES = ["global", "thread_local", "relaxed"]
REPLAYS, NODES = 5, 40


@pytest.mark.parametrize("tags", ["launch", "exact"])
@pytest.mark.parametrize("case", [f"{when}_{mode}" for when in ("first", "beside") for mode in MODES])
def test_a_capture_survives_the_shims_first_use_and_its_poller(launch, case, tags):
    job = run_beside_plain(launch, PROGRAM, case, env={"NCCLGUARD_TAGS": tags})
    assert f"= {REPLAYS * NODES}\n" in job.stdout
    coverage = expect_healthy(job).json["coverage"]
    assert (coverage["replays"], coverage["replayed_kernels"]) == (REPLAYS, REPLAYS * NODES)


def test_an_allocation_during_a_capture(launch):
    expect_healthy(run_beside_plain(launch, PROGRAM, "allocate_while_capturing"))


@pytest.mark.parametrize("connections", [None, 1])
def test_a_dependent_launch_still_starts_before_its_predecessor_ends(launch, connections):
    job = run_beside_plain(launch, PROGRAM, "dependent_launch", env={"CUDA_DEVICE_MAX_CONNECTIONS": connections})
    assert job.stdout == "read_counter(value) = 42\n"
    expect_healthy(job)


def test_refused_calls_keep_their_codes_last_error_and_errno_and_are_no_incident(launch):
    job = run_beside_plain(launch, PROGRAM, "refusals")
    assert "cudaPeekAtLastError() = 2\n" in job.stdout
    assert expect_healthy(job).json["processes"][0]["incidents"] == []


@pytest.mark.parametrize("code", [700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911])
def test_each_sticky_error_is_latched_and_reaches_the_job_unchanged(launch, code):
    job = run_beside_plain(launch, PROGRAM, "plain_store", env={"CUDASIM_INJECT": f"kernel=store_at,code={code}"})
    assert f"cudaEventQuery(early) = {code}\n" in job.stdout
    report = job.report()
    assert report.verdict["error"]["code"] == code
    assert [incident["code"] for incident in report.json["processes"][0]["incidents"]] == [code]


@pytest.mark.parametrize(
    ("case", "kernel", "code"),
    [
        ("wild_store", "store_at", 700),
        ("misaligned_store", "store_unaligned", 716),
        ("failed_assertion", "require_small", 710),
    ],
)
def test_stream_writes_are_read_after_the_fault_though_no_poll_saw_it(run, case, kernel, code):
    report = run(PROGRAM, case, env={"NCCLGUARD_TAGS": "exact", "CUDASIM_WINDOW_MS": 0}).report()
    expect_fault(report, [0], kernel, None, stream="")
    assert (report.verdict["confidence"], report.verdict["error"]["code"]) == ("proved", code)


@pytest.mark.parametrize(
    "cases",
    [
        ["plain_store", "reset", "wild_store"],
        ["wild_store", "reset"],
        ["wild_store", "reset", "plain_store"],
        ["abandon_a_stream"] * 20 + ["refusals", "reset", "wild_store"],
    ],
    ids=["after", "before", "between", "reused_handles"],
)
def test_a_fault_is_named_across_a_device_reset(launch, cases):
    expect_fault(run_beside_plain(launch, PROGRAM, *cases).report(), [0], "store_at", WILD_STORE, stream="")


@pytest.mark.parametrize(
    "call",
    ["cuEventCreate", "cuMemHostRegister", "cuModuleLoadData", "cuStreamWriteValue64", "cuKernelGetName"],
)
def test_a_failure_of_the_shims_own_call_costs_one_warning_at_most(launch, call):
    """The job makes none of these calls itself."""
    job = run_beside_plain(launch, "tests/programs/launch_paths.cu", env={"CUDASIM_INJECT": f"call={call},code=2"})
    assert len(job.stderr.splitlines()) <= 1
    assert job.report().kind == "none"


@pytest.mark.parametrize(("case", "checked", "warnings"), [("fill_the_gpu", 2, 1), ("reduce_twice", 4, 0)])
def test_the_guard_kernels_memory_goes_to_a_job_that_it_can_help(launch, case, checked, warnings):
    job = run_beside_plain(launch, PROGRAM, case, env={"CUDASIM_MEMORY_MB": 64})
    assert job.stderr.count("the job needs the guard kernels' GPU memory") == warnings
    coverage = expect_nothing_found(job).json["coverage"]
    assert (coverage["collectives"], coverage["checks"]["input_canary"]) == (4, checked)


def test_no_red_zone_hides_an_overrun_from_compute_sanitizer(run, build):
    tool = build("plugin_dependency.c", "libsanitizer-collection.so")
    alone, beside = (run(PROGRAM, "reduce_twice", env={"LD_PRELOAD": preload}) for preload in (SHIM, f"{SHIM} {tool}"))
    assert expect_healthy(alone).json["coverage"]["checks"]["red_zone"] > 0
    assert expect_healthy(beside).json["coverage"]["checks"]["red_zone"] == 0
