"""Failures from public reports, each reduced to its mechanism. Run `public_reports.py CASE` on each rank."""

import datetime
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ.get("RANK", "0"))
PATIENCE = datetime.timedelta(seconds=90)
WIDTH = 64


def join_job(timeout=PATIENCE, **where):
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", timeout=timeout, **where)


def features(rows=16):
    return torch.randn(rows, WIDTH, device="cuda")


def update(model, loss):
    """One step of plain gradient descent."""
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.add_(parameter.grad, alpha=-0.01)
    model.zero_grad()
    torch.cuda.synchronize()


def train_on_shard(rank, folder):
    os.environ["NCCL_HOSTID"] = f"spawned-{rank}"
    join_job(init_method=f"file://{folder}/store", rank=rank, world_size=2)
    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 1))
    model = DistributedDataParallel(layers.cuda())
    for batch in features(67)[rank::2].split(8):  # Shards of 34 and 33 samples.
        scores = model(batch)  # [last_batch_of_one]
        update(model, scores.square().mean())
    dist.destroy_process_group()


def last_batch_of_one():
    """fastai/fastai#1352: without drop_last, the last batch holds one sample and BatchNorm refuses it.

    Here that happens on one of two ranks under mp.spawn.
    """
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(train_on_shard, args=(folder,), nprocs=2)


def cleanup_hides_exception():
    """pytorch/torchtitan#1342: one rank raises, and destroy_process_group in its finally block never returns."""
    join_job()
    host_group = dist.new_group(backend="gloo", timeout=PATIENCE)
    activations = features()
    (dist.recv if RANK == 1 else dist.send)(activations, 1 - RANK)  # The first transfer connects, and waits for that.
    samples = [{"tokens": 16} for _ in range(6)]
    if RANK == 1:
        samples[3] = {}
    try:
        for sample in samples:
            arrival = dist.irecv(activations, src=0) if RANK == 1 else None
            tokens = torch.tensor([sample["tokens"]])  # [cleanup_hides_exception]
            dist.all_reduce(tokens, group=host_group)
            if RANK == 0:
                dist.send(activations, dst=1)
            else:
                arrival.wait()
            torch.cuda.synchronize()
    finally:
        print("stuck")
        dist.destroy_process_group()


class Fusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Linear(WIDTH, WIDTH)
        self.side = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, residual=None):
        return self.main(x if residual is None else x + self.side(residual))


def unused_layer():
    """huggingface/transformers#30633: a layer that forward never uses makes DDP raise in the second step."""
    join_job()
    model = DistributedDataParallel(Fusion().cuda())
    for _ in range(4):
        fused = model(features())  # [unused_layer]
        update(model, fused.square().mean())
    dist.destroy_process_group()


def evaluation_keeps_logits():
    """huggingface/transformers#7232: evaluation gathers all logits on the GPU, until memory runs out."""
    torch.cuda.set_device(0)
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(0).total_memory)
    model = nn.Linear(WIDTH, 8192).cuda()
    for _ in range(3):
        update(model, model(features(1024)).square().mean())
    with torch.no_grad():
        predictions = model(features(1024))
        for _ in range(100):
            logits = model(features(1024))
            predictions = torch.cat((predictions, logits))  # [evaluation_keeps_logits]
    print("evaluated", len(predictions))


def mean_of_nonempty(means, counts):
    nonempty = counts > 0
    kept = means[nonempty]  # [mask_during_capture]
    return kept.mean(dim=0)


def mask_during_capture():
    """pytorch/pytorch#78549: indexing by a Boolean mask waits for the GPU, which breaks a graph capture."""
    join_job()
    means, counts = features(), torch.ones(16, device="cuda")
    for _ in range(3):
        dist.all_reduce(counts)
        mean_of_nonempty(means, counts)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mean = mean_of_nonempty(means, counts)
    graph.replay()
    print("mean", mean.sum().item())
    dist.destroy_process_group()


def more_ranks_than_gpus():
    """tatsu-lab/stanford_alpaca#67: torchrun starts more ranks than there are GPUs, and each picks its own."""
    dist.init_process_group("nccl", timeout=PATIENCE)
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", RANK)))  # [more_ranks_than_gpus]
    model = DistributedDataParallel(nn.Linear(WIDTH, 1).cuda())
    update(model, model(features()).square().mean())
    dist.destroy_process_group()


def tokenizing_outlasts_store():
    """NVIDIA/nccl#865: rank 0 tokenizes first, for longer than the others wait in the store for its NCCL id."""
    join_job(timeout=datetime.timedelta(seconds=12))
    model = nn.Linear(WIDTH, 1).cuda()
    if RANK == 0:
        for _ in range(180):
            time.sleep(0.5)  # [tokenizing_outlasts_store]
    dist.barrier(device_ids=[0])
    model = DistributedDataParallel(model)
    update(model, model(features()).square().mean())
    dist.destroy_process_group()


def prefetch(batches, steps, dies):
    for _ in range(3 if dies else steps):
        batches.put([[0.5] * WIDTH] * 16)
    batches.close()
    batches.join_thread()
    if dies:
        os.kill(os.getpid(), signal.SIGKILL)  # As the kernel does when host memory runs out.


def prefetch_worker_died():
    """Synthefy/synthefy-nori#159: a prefetch worker dies unnoticed, and its rank waits for the next batch.

    Here the other ranks wait for that rank in Gloo.
    """
    steps = 8
    context = multiprocessing.get_context("fork")
    batches = context.Queue()
    context.Process(target=prefetch, args=(batches, steps, RANK == 2), daemon=True).start()
    join_job()
    host_group = dist.new_group(backend="gloo", timeout=PATIENCE)
    model = DistributedDataParallel(nn.Linear(WIDTH, 1).cuda())
    for step in range(steps):
        if step == 3:
            print("stuck")
        batch = batches.get(timeout=100)  # [prefetch_worker_died]
        rows = torch.tensor([len(batch)])
        dist.all_reduce(rows, group=host_group)
        update(model, model(torch.tensor(batch, device="cuda")).square().sum() / rows.item())
    dist.destroy_process_group()


def no_labels_on_one_rank():
    """allenai/OLMo-core#657: one rank's labels are all ignored, so its loss is 0/0, which the all-reduce spreads."""
    join_job()
    model = DistributedDataParallel(nn.Linear(WIDTH, 10).cuda())
    for step in range(8):
        labels = torch.randint(10, (16,), device="cuda")
        if RANK == 1 and step == 4:
            labels.fill_(-100)
        loss = functional.cross_entropy(model(features()), labels, reduction="sum") / (labels != -100).sum()
        update(model, loss)
        total = loss.detach().clone()
        dist.all_reduce(total)  # [no_labels_on_one_rank]
        if not math.isfinite(total.item()):
            raise RuntimeError(f"the loss is not finite in step {step}")
    dist.destroy_process_group()


class Decoder(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.embedding = nn.Embedding(WIDTH, WIDTH)
        self.register_buffer("cache", torch.zeros(length, WIDTH))

    def forward(self, token, position):
        self.cache[position] = self.embedding(token)  # [compiled_cache_too_short]
        return self.cache.sum(dim=0, keepdim=True).argmax(dim=1)


def compiled_cache_too_short():
    """huggingface/transformers#30351: a compiled decoder keeps its warm-up's cache, which a longer request overruns."""
    torch.cuda.set_device(0)
    warm_up, request = 16, 64
    decode = torch.compile(Decoder(warm_up).cuda(), mode="reduce-overhead", fullgraph=True)
    with torch.no_grad():
        for length in (warm_up, request):
            text = [1]
            for index in range(length):
                token, position = torch.tensor(text[-1:], device="cuda"), torch.tensor([index], device="cuda")
                torch.compiler.cudagraph_mark_step_begin()
                chosen = decode(token, position)
                text.append(chosen.item())
            print("generated", length, flush=True)


CASES = (
    last_batch_of_one,
    cleanup_hides_exception,
    unused_layer,
    evaluation_keeps_logits,
    mask_during_capture,
    more_ranks_than_gpus,
    tokenizing_outlasts_store,
    prefetch_worker_died,
    no_labels_on_one_rank,
    compiled_cache_too_short,
)

if __name__ == "__main__":
    {case.__name__: case for case in CASES}[sys.argv[1]]()
