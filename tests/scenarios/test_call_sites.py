"""Sites of launches that PyTorch makes without the GIL and on its autograd threads, and of threads that wait."""

from itertools import groupby

from harness import marked
from harness.sites import launches

JOB = "tests/scenarios/jobs/two_backwards.py"


def test_backward_kernels_get_the_call_that_they_work_for(run):
    sites = launches(run(JOB))
    forward, first, second = (marked(JOB, marker).number for marker in ("forward", "first", "second"))
    assert forward in {site.chosen.line for site in sites if site.chosen and not site.note}
    backward = [site for site in sites if "backward()" in site.note]
    assert {site.note for site in backward} == {"the pending backward() call"}
    assert [line for line, _ in groupby(site.chosen.line for site in backward)] == [first, second] * 3


def test_an_idle_rank_records_its_stack_silently_and_its_peer_records_a_stall(launch):
    script = "examples/rank_stalled.py"
    job = launch(script, ranks=2, env={"NCCLGUARD_STALL": 3}, rank_env={1: {"NCCLGUARD_STALL": 1000}})

    def main_thread_at(rank, source):
        stacks = [site for site in launches(job, rank=rank) if site.name.startswith(f"{job.ranks[rank].pid} ")]
        return stacks and stacks[-1].source.startswith(source)

    job.wait_for("joined")
    job.wait_until(lambda: main_thread_at(1, "batch = batches.get()"), "rank 1's stack", interval=0.5)
    assert "ncclguard" not in job.ranks[1].stderr
    job.wait_for("work has stalled", rank=0)
    job.wait_until(lambda: main_thread_at(0, "torch.cuda.synchronize()"), "rank 0's stack", interval=0.5)
    assert job.statuses == [None, None]
