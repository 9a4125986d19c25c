"""Salvages odd tensors in odd containers after a fault, and prints the name of each check that holds."""

import collections
import dataclasses
import io
import threading
import types

import torch
from common import join
from torch.distributed._shard import sharded_tensor
from torch.testing._internal.two_tensor import TwoTensor

import ncclguard

Pair = collections.namedtuple("Pair", "tokens labels")


@dataclasses.dataclass(frozen=True)
class Batch:
    pair: Pair
    source: str


class Holder:
    def __init__(self, tensor):
        self.tensor, self.lock, self.itself = tensor, threading.Lock(), self


class ForeignArray:
    shape = (1,)
    __cuda_array_interface__ = {}


class Labelled(torch.Tensor):
    pass


def views(device):
    """The same tensors on either device. None of them takes a kernel."""
    torch.manual_seed(0)
    flat, waves = torch.randn(600).to(device), torch.randn(4, dtype=torch.complex64).to(device)
    return {
        "flat": flat,
        "transposed": flat[100:400].view(10, 30).t(),
        "stepped": flat[5::7],
        "expanded": flat[3:4].expand(5, 2),
        "scalar": flat[17],
        "as_integers": flat.view(torch.int16)[8:20],
        "conjugate": waves.conj(),
        "negated": waves.conj().imag,
        "channels_last": torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).to(device),
        "empty": torch.empty(0, 3, device=device),
        "parameter": torch.nn.Parameter(torch.randn(3).to(device)),
        "subclass": torch.randn(3).to(device).as_subclass(Labelled),
        **{
            str(dtype): torch.rand(9).to(dtype).to(device)
            for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.bool)
        },
    }


def essence(tensor):
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return type(tensor), tensor.dtype, tensor.device, tensor.requires_grad, layout, tensor.tolist()


def failure_of(value):
    try:
        ncclguard.salvage(value)
    except ncclguard.SalvageError as error:
        return error
    raise AssertionError("it was salvaged")


join()
expected, tensors = views("cpu"), views("cuda")
assert ncclguard.enable_salvage()
flat, on_host = tensors["flat"], torch.ones(2)
weights = collections.OrderedDict(first=flat, tied=flat)
weights._metadata = {"version": 2}
nested = [weights, Batch(Pair(flat[:2], on_host), "web"), Holder(flat), collections.defaultdict(list, {flat: {1}})]
tensors["subclass"].scales = {"rows": flat[:3]}
wrapper = TwoTensor(torch.ones(4).cuda(), flat[:4])
sparse = torch.sparse_coo_tensor(torch.tensor([[0, 2]]), torch.tensor([1.0, 2.0]), (3,), check_invariants=False).cuda()
shard = sharded_tensor.Shard.from_tensor_and_offsets(flat, [0], 0)
sharded = sharded_tensor.init_from_local_shards([shard], 600)
freed, foreign = torch.randn(5).cuda(), ForeignArray()
freed.untyped_storage().resize_(0)
torch.set_default_device("cuda")

try:
    flat[torch.tensor([10**6])].cpu()
except RuntimeError:
    pass
else:
    raise AssertionError("the bad index raised nothing")

saved = ncclguard.salvage(tensors)
for name, tensor in expected.items():
    assert essence(saved[name]) == essence(tensor), name
assert torch.equal(saved["subclass"].scales["rows"], expected["flat"][:3])
print("tensors")

assert len({saved[name].untyped_storage().data_ptr() for name in ("flat", "transposed", "scalar", "as_integers")}) == 1
print("storage")

ordered, batch, holder, by_tensor = saved = ncclguard.salvage(nested)
assert [type(it) for it in [*saved, batch.pair]] == [type(it) for it in [*nested, nested[1].pair]]
assert (ordered._metadata, batch.source, by_tensor.default_factory) == ({"version": 2}, "web", list)
assert ordered["first"] is ordered["tied"] is holder.tensor is next(iter(by_tensor))
assert holder.itself is holder and holder.lock is nested[2].lock and batch.pair.labels is on_host
assert torch.equal(holder.tensor, expected["flat"]) and nested[2].tensor.is_cuda
torch.save([ordered, batch], io.BytesIO())
values, items, proxy = ncclguard.salvage([weights.values(), {"a": flat}.items(), types.MappingProxyType(weights)])
assert values[0] is values[1] is dict(items)["a"] is proxy["tied"] and torch.equal(values[0], expected["flat"])
print("containers")

two, coordinates, shards = ncclguard.salvage([wrapper, sparse, sharded])
assert type(two) is TwoTensor and torch.equal(two.b, expected["flat"][:4])
assert coordinates.to_dense().tolist() == [1, 0, 2]
assert (shards["shape"], shards["shards"][0]["offsets"]) == ((600,), [0])
assert torch.equal(shards["shards"][0]["local"], expected["flat"])
print("wrappers")

error = failure_of({"freed": freed, "foreign": foreign, "flat": flat})
assert "lost 2 of 3 tensors" in str(error) and "its storage has been freed" in str(error), error
assert error.partial["freed"] is error.partial["foreign"] is None
assert torch.equal(error.partial["flat"], expected["flat"])
assert "the generator: it may never end; pass a list" in str(failure_of(it for it in [flat]))
print("losses")
