"""A stand-in for Inductor: a generated file launches kernels, and an object keeps that file's source and its graph."""

import sys
import types
from pathlib import Path

import torch

KEY = "c" + "ab" * 25 + "c"
SOURCE = """\
#   %add : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%arg0_1, 1))
#   %index : [num_users=1] = call_function[target=torch.ops.aten.index.Tensor](args = (%arg1_1, [%add]))
#   %mul : [num_users=1] = call_function[target=torch.ops.aten.mul.Tensor](args = (%index, 2))
triton_poi_0 = async_compile.triton()
def call(arg0_1, arg1_1, arg2_1):
    triton_poi_0.run(arg0_1, arg1_1)
    triton_poi_0.run(arg0_1, arg2_1)
"""
LISTING = """\
    # File: /models/net.py:10 in forward, code: at = ids + 1
    add: "i64[4]" = torch.ops.aten.add.Tensor(arg0_1, 1)
    # File: /models/net.py:11 in forward, code: keys = self.keys[at]
    index: "f32[4]" = torch.ops.aten.index.Tensor(arg1_1, [add]);  arg1_1 = None
    # File: /models/net.py:12 in forward, code: keys = keys * 2
    mul: "f32[4]" = torch.ops.aten.mul.Tensor(index, 2);  index = None
    # File: /models/net.py:13 in forward, code: values = self.values[at]
    index_1: "f32[4]" = torch.ops.aten.index.Tensor(arg2_1, [add]);  arg2_1 = add = None
"""


class CompiledFxGraph:
    def __init__(self):
        self.cache_key, self.source_code, self.inductor_post_grad_graph_str = KEY, SOURCE, LISTING


sys.modules["torch._inductor.output_code"] = types.SimpleNamespace(CompiledFxGraph=CompiledFxGraph)
graph = CompiledFxGraph()
kernel = types.SimpleNamespace(run=torch.nn.functional.embedding)
names = {"async_compile": types.SimpleNamespace(triton=lambda: kernel)}
exec(compile(SOURCE, str(Path("cache", "ab", f"{KEY}.py").resolve()), "exec"), names)
tables = [torch.ones(rows, 4, device="cuda") for rows in map(int, sys.argv[1:])]
names["call"](torch.tensor([5], device="cuda"), *tables)
torch.cuda.synchronize()
