"""A child of the job never inherits the dynamic loader in the middle of the shim's work."""

from harness import SHIM


def test_a_fork_waits_until_nvml_is_loaded(launch, build):
    preload = f"{SHIM} {build('fork_while_loading.c', 'slow.so', '-pthread')}"
    job = launch("tests/programs/facts_steps.cu", "wait", env={"LD_PRELOAD": preload})
    job.wait_for(" the loading")
    job.open_gate("go")
    assert (job.wait().statuses, job.stderr) == ([0], "forked after the loading\n")
