"""A graph keeps the address of a workspace that is freed before its third replay."""

import torch

counter = torch.zeros(16, device="cuda")
workspace = torch.empty(2**22, device="cuda")  # large enough for a segment of its own
counter.add_(1)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    counter.add_(1)
    workspace.fill_(1)  # [write]
    counter.add_(1)

for replay in (1, 2, 3):
    if replay == 3:
        del workspace
        torch.cuda.empty_cache()  # [free]
    graph.replay()
    torch.cuda.synchronize()
