"""A server that decodes in a captured graph. The argument says what goes wrong, on the last rank and at token 12."""

import sys

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from common import join
from support import IS_LAST

WIDTH, SLOTS, LAYERS = 512, 32, 8


@triton.jit
def append_row(row, cache, slot, width: tl.constexpr):
    columns = tl.arange(0, width)
    bytes_in = cache.to(tl.pointer_type(tl.int8)) + tl.load(slot)
    tl.store(bytes_in.to(tl.pointer_type(tl.float32)) + columns, tl.load(row + columns))  # [store]


def step(x, layers, slot):
    for weight, cache in layers:
        x = torch.nn.functional.rms_norm(x, (WIDTH,)) @ weight
        append_row[(1,)](x, cache, slot, WIDTH)  # [append]
        x = torch.softmax(x @ cache.T, -1) @ cache
        dist.all_reduce(x)
    return x


def main(case):
    join()
    x = torch.ones(1, WIDTH, device="cuda")
    slot = torch.zeros(1, dtype=torch.long, device="cuda")
    layers = [(torch.randn(WIDTH, WIDTH).cuda(), torch.zeros(SLOTS, WIDTH).cuda()) for _ in range(LAYERS)]
    step(x, layers, slot)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step(x, layers, slot)
    for token in range(1, 20):
        wrong = {"stale_slot": 1 << 40, "misaligned": 2}[case] if token == 12 and IS_LAST else 0
        slot.fill_(4 * WIDTH * token + wrong)
        graph.replay()
        out.tolist()


main(sys.argv[1])
