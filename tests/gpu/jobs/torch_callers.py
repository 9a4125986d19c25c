"""PyTorch's ways to call NCCL: CALLER COLLECTIVES. Each makes at least that many calls, and then plants a fault."""

import sys

import torch
import torch.distributed as dist
from common import join
from support import IS_LAST, RANK, steps
from torch import nn

WIDTH = 64


def indices(count):
    """Yields valid indices into WIDTH rows, and at the fault some beyond them. They are ready beforehand."""
    choices = {bad: torch.full((8,), WIDTH + 5 if bad else 3, device="cuda") for bad in (False, True)}
    return (choices[bad] for bad in steps(count, torch.cuda.synchronize))


def update(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def ddp(collectives):
    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, WIDTH)).cuda()
    model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for labels in indices(collectives // 2):  # each step broadcasts the buffers and reduces the gradients
        scores = model(torch.randn(8, WIDTH, device="cuda"))
        loss = nn.functional.cross_entropy(scores, labels)  # [ddp]
        update(optimizer, loss)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        embedded = self.table(tokens)  # [fsdp2]
        return self.head(embedded)


def fsdp2(collectives):
    from torch.distributed.fsdp import fully_shard

    model = Tagger().cuda()
    fully_shard(model.head)
    fully_shard(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for tokens in indices(collectives // 5):  # the head is gathered twice, the root once, and both are scattered
        update(optimizer, model(tokens).square().mean())


def pipeline(collectives):
    activations = torch.ones(WIDTH, WIDTH, device="cuda")
    peer = 1 - RANK
    for rows in indices(collectives // 2):
        if IS_LAST:
            dist.recv(activations, peer)
            picked = activations[rows]  # [pipeline]
            dist.send(picked, peer)
        else:
            activations = (activations @ activations).tanh()
            dist.send(activations, peer)
            dist.recv(torch.empty(8, WIDTH, device="cuda"), peer)


def all_to_all(collectives):
    tokens = torch.randn(WIDTH, WIDTH, device="cuda")
    for route in indices(collectives // 2):
        routed = tokens.index_select(0, route)  # [all_to_all]
        even = torch.empty_like(routed)
        dist.all_to_all_single(even, routed)
        share = (3, 5)[RANK]
        dist.all_to_all_single(torch.empty(2 * share, WIDTH, device="cuda"), even, [share, share], [3, 5])


def compiled(collectives):
    @torch.compile  # [compiled definition]
    def pool(table, rows):
        pooled = table[rows].sin().sum(0)  # [compiled body]
        dist.all_reduce(pooled)
        return pooled.cos()

    table = torch.randn(WIDTH, WIDTH, device="cuda")
    for rows in indices(collectives):
        pool(table, rows)  # [compiled]


def expandable(collectives):
    """Large segments grow by 20 MiB at a time, so the large tensor spans three mappings."""
    small = torch.zeros(WIDTH, WIDTH, device="cuda")
    for step, rows in enumerate(indices(collectives)):
        if step % 100 == 50:
            dist.all_reduce(torch.ones(12 * 2**20, device="cuda"))
            assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
            torch.cuda.empty_cache()
        picked = small[rows]  # [expandable]
        dist.all_reduce(picked)


def transformers(collectives):
    """With a static cache, generate() compiles its decoding step and replays it as a CUDA graph."""
    from transformers import LlamaConfig, LlamaForCausalLM, LogitsProcessorList

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=WIDTH, bos_token_id=None, eos_token_id=None, **sizes)
    model = LlamaForCausalLM(config).cuda().eval()
    plan = steps(collectives, torch.cuda.synchronize)

    def vote(_, scores):
        bad = next(plan, False)
        dist.all_reduce(scores)
        return nn.functional.pad(scores, (0, 1), value=1e9) if bad else scores  # a token beyond the vocabulary wins

    prompt = torch.tensor([[1, 2, 3]], device="cuda")
    options = {"cache_implementation": "static", "do_sample": False, "max_new_tokens": collectives + 3}
    model.generate(prompt, logits_processor=LogitsProcessorList([vote]), **options)  # [transformers]


join()
globals()[sys.argv[1]](int(sys.argv[2]))
