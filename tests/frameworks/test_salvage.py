"""Training under DDP and FSDP2 is salvaged after a fault in a forward pass, and resumes from there."""

import json
import re

import pytest

from harness import ROOT
from harness.caught_fault import KERNEL

TRAINING = "tests/frameworks/jobs/salvaged_training.py"
FAULT_STEP, BAD_TOKEN = 3, 123456
ALLOCATORS = {"cudaMalloc": "expandable_segments:False", "expandable": "expandable_segments:True"}
POOLED = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}  # the simulator cannot run it
# The simulator's kernels have no code, so the one that would fault is made to.
INJECTED = {"assert": "kernel=vectorized_gather,nth=4,code=710", "wild_read": "kernel=rsqrt,code=700"}


@pytest.fixture
def train(launch, backend):
    def start(parallel, allocator, *flags, fault=None, each_rank=False, **options):
        # Each expandable segment reserves addresses for the whole GPU, and the simulator has few.
        env = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator], "CUDASIM_MEMORY_MB": 4096}
        flags = [*flags, *["--light"] * backend.simulated, *["--each-rank"] * each_rank]
        if fault:
            flags.append(f"--fault={fault}")
            env["CUDASIM_INJECT"] = INJECTED[fault] + ("" if each_rank else ",rank=1")
        return launch(TRAINING, parallel, *flags, ranks=2, env=env, timeout=150, **options)

    return start


def losses(job):
    return [dict(re.findall(r"^loss (\d+) (\S+)$", rank.stdout, re.MULTILINE)) for rank in job.ranks]


def read_files(run, job):
    """For each rank, what its salvaged file holds. The reader has neither the shim nor a process group."""
    reader = run("tests/frameworks/jobs/read_salvage.py", job.folder, shim=False)
    assert reader.statuses == [0]
    return [json.loads(line) for line in reader.stdout.splitlines()]


def expect_salvaged(saved, parallel):
    for rank, file in enumerate(saved):
        assert (file["step"], file["differing"]) == (FAULT_STEP, [])
        assert file["tensors"] >= 16
        assert file["state"]["optimizer_step"] == "finished"
        shard = {"placements": ["Shard(dim=0)"], "mesh": [0, 1], "coordinate": [rank], "rows": [1001, 501 - rank]}
        assert file["embedding"] == (shard if parallel == "fsdp" else None)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("fault", INJECTED)
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_every_rank_is_saved_under_torchrun_and_training_resumes(train, run, backend, parallel, fault, allocator):
    failed = train(parallel, allocator, fault=fault, torchrun=True).wait()
    assert failed.statuses == [1]
    healthy, faulted = saved = read_files(run, failed)
    expect_salvaged(saved, parallel)
    assert (healthy["state"]["error"], healthy["state"]["stuck"]) == (None, True)
    assert faulted["state"]["error"] == (710 if fault == "assert" else 700)
    assert faulted["bad_tokens"] == ([[2, 5, BAD_TOKEN]] if fault == "assert" else [])
    assert healthy["bad_tokens"] == []
    report = failed.report()
    assert (report.kind, report.ranks) == ("device_fault", [1])
    if backend.simulated:  # its losses mean nothing
        return
    assert faulted["state"]["wild_write"] == "no"
    unbroken, resumed = train(parallel, allocator, shim=False), train(parallel, allocator, f"--resume={failed.folder}")
    assert unbroken.wait().statuses == resumed.wait().statuses == [0, 0]
    for before, after, whole in zip(losses(failed), losses(resumed), losses(unbroken)):
        assert (list(before), list(after)) == (["0", "1", "2"], ["3", "4", "5", "6"])
        assert {**before, **after} == whole


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_a_state_dict_can_be_taken_after_the_fault(train, run, parallel):
    job = train(parallel, "cudaMalloc", fault="assert", each_rank=True).wait()
    saved = read_files(run, job)
    expect_salvaged(saved, parallel)
    assert [file["bad_tokens"] for file in saved] == [[[2, 5, BAD_TOKEN]]] * 2


@pytest.mark.gpu
def test_the_recipe_saves_what_it_can_and_says_what_it_lost(run):
    job = run("tests/frameworks/jobs/unsalvageable_state.py", ranks=1, torchrun=True, env=POOLED)
    assert re.search("a salvage may fail: .*stream-ordered pool", job.stderr)
    assert re.search("^saved: 3 None .*lost 1 of 1 tensors.*stream-ordered pool", job.stdout, re.MULTILINE)


@pytest.mark.parametrize("allocator", [*ALLOCATORS, "uncached"])
def test_freeing_a_tensor_after_the_fault_does_not_end_the_job(run, allocator):
    env = {"CUDASIM_INJECT": f"kernel={KERNEL},code=710", "CUDASIM_MEMORY_MB": 4096}
    if allocator == "uncached":
        env["PYTORCH_NO_CUDA_MEMORY_CACHING"] = 1
    else:
        env["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[allocator]
    job = run("tests/frameworks/jobs/freed_after_fault.py", env=env)
    assert job.statuses == [0]
    assert job.stdout.splitlines() == ["CUDA error: device-side assert triggered"] * 5 + ["[[0.0, 1.0], [2.0, 3.0]]"]
    assert job.report().kind == "device_fault"


def test_without_salvage_a_wait_after_the_fault_still_fails(run, backend):
    program = """
import torch
values, event = torch.ones(2, 2).cuda(), torch.cuda.Stream().record_event()
index = torch.tensor([99]).cuda()
for step in (lambda: values[index, index].cpu(), event.wait, torch.cuda.is_current_stream_capturing):
    try:
        step()
    except RuntimeError as error:
        print("assert" in str(error))
"""
    job = run(backend.python, "-c", program, env={"CUDASIM_INJECT": f"kernel={KERNEL},code=710"})
    assert job.stdout.split() == ["True"] * 3


def test_tensors_and_containers_come_back_as_they_were(run):
    env = {"CUDASIM_INJECT": f"kernel={KERNEL},code=710"}
    job = run("tests/frameworks/jobs/salvaged_tensors.py", ranks=1, env=env)
    assert job.stdout.split() == ["joined", "tensors", "storage", "containers", "wrappers", "losses"]


@pytest.mark.parametrize(
    ("where", "step"),
    [
        ("before", "not_started"),
        ("closure", "not_started"),
        ("closure_again", "partial"),
        ("inside", "partial"),
        ("after", "finished"),
    ],
)
def test_the_state_says_how_far_the_optimizer_got(run, where, step):
    env = {"CUDASIM_INJECT": f"kernel={KERNEL},nth=2,code=710", "CUDASIM_WINDOW_MS": 3000}
    state = json.loads(run("tests/frameworks/jobs/unchecked_optimizer.py", where, env=env).stdout)
    assert (state["error"], state["optimizer_step"]) == (710, step)


def test_the_example_of_the_readme(run, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    before = """
import torch
model = torch.nn.Embedding.from_pretrained(torch.arange(8.0).view(4, 2)).cuda()
batch = torch.tensor([1, 99]).cuda()
def train_step(tokens):
    model.weight[tokens, tokens].cpu()
"""
    (tmp_path / "example.py").write_text(before + example)
    job = run(tmp_path / "example.py", env={"CUDASIM_INJECT": f"kernel={KERNEL},code=710"})
    assert (job.statuses, job.report().kind) == ([1], "device_fault")
    show = "import sys, torch; it = torch.load(sys.argv[1]); print(it['batch'], it['model']['weight'][3])"
    shown = run(job.backend.python, "-c", show, job.folder / "rescued.pt", shim=False)
    assert shown.stdout == "tensor([ 1, 99]) tensor([6., 7.])\n"


@pytest.mark.alone
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch_empties_its_cache_before_it_gets_the_helpers_room(run, allocator):
    env = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator], "CUDASIM_MEMORY_MB": 4096}
    job = run("tests/frameworks/jobs/full_gpu.py", env=env)
    assert job.statuses == [0]
    assert int(job.stdout) < 160


@pytest.mark.gpu
@pytest.mark.alone
def test_pytorchs_pool_gets_the_helpers_room(run):
    assert run("tests/frameworks/jobs/full_gpu.py", env=POOLED).statuses == [0]
