"""Compares each rank's salvaged file with the copy from before the step, and prints a line of JSON about it."""

import json
import sys
from pathlib import Path

import torch
from training_state import VOCABULARY, all_tensors, local


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.numpy().tobytes()


for rank in range(2):
    saved, before = (torch.load(Path(sys.argv[1], f"{name}{rank}.pt")) for name in ("rank", "before"))
    tensors = all_tensors(saved)
    assert tensors.keys() == before.keys()
    embedding = next(tensor for name, tensor in tensors.items() if "embedding" in name)
    shard = None
    if isinstance(embedding, dict):
        shard = {key: embedding[key] for key in ("placements", "mesh", "coordinate")}
        shard["rows"] = [embedding["shape"][0], len(embedding["local"])]
    batch = saved["batch"]
    summary = {
        "step": saved["step"],
        "state": saved["salvage"],
        "tensors": len(tensors),
        "differing": [name for name in tensors if bits(local(tensors[name])) != bits(before[name])],
        "bad_tokens": [[*place, int(batch[tuple(place)])] for place in (batch >= VOCABULARY).nonzero().tolist()],
        "embedding": shard,
    }
    print(json.dumps(summary))
