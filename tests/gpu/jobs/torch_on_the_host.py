"""torch_on_the_host.py CASE: what only the real PyTorch does. In a job of several ranks, rank 0 is the slow one."""

import asyncio
import datetime
import json
import sys
import time

import torch
import torch.distributed as dist
from common import join
from support import RANK


def hang():
    print("stuck")
    time.sleep(100)  # [hang]


def train(steps, dtype=torch.float32, scaler=None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scaler = scaler or torch.amp.GradScaler(enabled=False)
    for _ in range(steps):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            loss = model(torch.randn(64, 256, device="cuda")).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    torch.cuda.synchronize()


def host_group(seconds=90):
    join()
    group = dist.new_group(backend="gloo", timeout=datetime.timedelta(seconds=seconds))
    train(3)
    return group


def gloo(seconds=90):
    group = host_group(int(seconds))
    if RANK == 0:
        hang()
    dist.barrier(group)


def store():
    host_group()
    if RANK == 0:
        hang()
    dist.distributed_c10d._get_default_store().wait(["saved"])


def gloo_work():
    group = host_group()
    if RANK == 0:
        hang()
    dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()


def teardown():
    join()
    values, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values)  # [captured]
    graph.replay()
    torch.cuda.synchronize()
    print("stuck")
    dist.destroy_process_group()  # [teardown]


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return json.loads("[1.0]" if index < 5 else "[1.")  # [corrupt]


def loader():
    for batch in torch.utils.data.DataLoader(Shards(), num_workers=1):
        batch[0].cuda()


def too_large():
    torch.empty(2**37, device="cuda")  # [too_large]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = torch.nn.Parameter(torch.ones(64, 256)), torch.nn.LayerNorm(256)

    def forward(self, values, positions):
        values = values * self.table[positions]  # [compiled]
        return self.norm(values)


def compiled(mode):
    block = torch.compile(Block().cuda(), mode=mode)
    with torch.no_grad():
        for start in (0, 1, 2, 3, 60):
            block(torch.ones(8, 256, device="cuda"), torch.arange(8, device="cuda") + start).sum().item()


def autotuning():
    torch.backends.cudnn.benchmark = True
    torch.nn.Conv2d(16, 64, 3).cuda()(torch.randn(8, 16, 64, 64, device="cuda")).sum().backward()
    values = torch.randn(512, 512, device="cuda", dtype=torch.bfloat16)
    torch.compile(lambda each: (each @ each).relu(), mode="max-autotune-no-cudagraphs")(values).sum().item()


def loss_scaling():
    join()
    scaler = torch.amp.GradScaler(init_scale=2.0**36, growth_interval=3)
    train(60, torch.float16, scaler)
    assert scaler.get_scale() < 2.0**30
    dist.destroy_process_group()


def batch_search():
    for power in range(40, 0, -4):
        try:
            torch.ones(2**power if power > 32 else 2**20, device="cuda").sum().item()
            return
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()


def long_checkpoint():
    group = host_group()
    time.sleep(8 if RANK == 0 else 0)
    dist.barrier(group)
    train(3)
    dist.destroy_process_group()


def idle_server():
    group = host_group()
    print("stuck")
    if RANK == 0:
        asyncio.run(asyncio.sleep(100))
    dist.broadcast_object_list([None], src=0, group=group)


globals()[sys.argv[1]](*sys.argv[2:])
