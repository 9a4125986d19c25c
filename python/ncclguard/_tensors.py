"""Rebuilds PyTorch's tensors, and what holds them, on the host. Nothing here calls CUDA or imports PyTorch."""

from __future__ import annotations

import copy
import gc
import sys
import types
from collections import defaultdict, deque
from collections.abc import MappingView
from typing import Any, TypedDict

from ._salvage import SalvageError, SalvageState, copy_to_host, salvage_state

# Through these, everything in the program can be reached.
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.FrameType)
_CONTAINERS = (dict, list, tuple, set, deque)


class Shard(TypedDict):
    """This rank's part of a DTensor. `torch.load` reads it without ncclguard and without a process group."""

    local: Any  # a tensor
    shape: tuple[int, ...]  # of the whole tensor
    stride: tuple[int, ...]
    placements: list[str]  # one for each dimension of the mesh, such as "Shard(dim=0)"
    mesh: list[Any]  # the ranks, nested by dimension
    mesh_dim_names: tuple[str, ...] | None
    coordinate: list[int] | None  # this rank's place in the mesh


def _is_a(value: object, module: str, name: str) -> bool:
    """No instance can exist of a class whose module has not been imported."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _needs_copier(value: object) -> bool:
    """Tensors, and what may hide GPU memory."""
    is_foreign = hasattr(type(value), "__cuda_array_interface__")
    return _is_a(value, "torch", "Tensor") or is_foreign or type(value) is types.GeneratorType


def _attributes(array: Any) -> dict[str, Any]:
    """Those of a dense subclass, such as a quantized weight's scales. Frameworks hang their own on plain tensors."""
    if not _is_a(array, "torch", "Tensor") or hasattr(array, "__tensor_flatten__") or _is_sharded(array):
        return {}
    torch: Any = sys.modules["torch"]
    return vars(array) if array.is_cuda and type(array) not in (torch.Tensor, torch.nn.Parameter) else {}


def _is_sharded(value: object) -> bool:
    return _is_a(value, "torch.distributed._shard.sharded_tensor", "ShardedTensor")


def _survey(root: object) -> tuple[list[Any], list[Any], dict[int, object]]:
    """Returns the arrays below `root`, the objects that hold them, and by id the objects that need no copy."""
    found = {id(root): root}
    parents = defaultdict(list)
    arrays = []
    waiting = deque([root])
    while waiting:
        value = waiting.popleft()
        if _needs_copier(value):
            arrays.append(value)
            children = [*_attributes(value).values()]
        else:
            children = [] if issubclass(type(value), _OPAQUE) else gc.get_referents(value)
        for child in children:
            parents[id(child)].append(id(value))
            if id(child) not in found:
                found[id(child)] = child
                waiting.append(child)
    holders = []
    keys = [id(array) for array in arrays]
    while keys:
        holders.append(found.pop(key := keys.pop(), None))
        keys += parents.pop(key, ())
    return arrays, holders, {key: value for key, value in found.items() if type(value) not in _CONTAINERS}


def _rebuild(root: object, holders: list[Any], replacements: dict[int, Any]) -> Any:
    """A view of a dict cannot be copied, so it becomes a list or a dict."""
    listed = [it for it in holders if issubclass(type(it), MappingView)]
    proxies = [it for it in holders if type(it) is types.MappingProxyType]
    replacements.update({id(it): [] for it in listed} | {id(it): {} for it in proxies})
    for view in listed:
        replacements[id(view)] += copy.deepcopy(list(view), replacements)
    for proxy in proxies:
        replacements[id(proxy)].update(copy.deepcopy(dict(proxy), replacements))
    for tensor in filter(_attributes, holders):
        if replacements[id(tensor)] is not None:
            vars(replacements[id(tensor)]).update(copy.deepcopy(vars(tensor), replacements))
    return copy.deepcopy(root, replacements)


class _Copier:
    """Copies each storage once, so tensors that shared one still do."""

    def __init__(self, insist: bool) -> None:
        self.insist = insist
        self.torch: Any = sys.modules.get("torch")
        self.storages: dict[tuple[int, int], Any] = {}
        self.failure: SalvageError | None = None

    def to_host(self, tensor: Any) -> Any:
        if type(tensor) is types.GeneratorType:
            raise SalvageError("it may never end; pass a list of its items")
        if not _is_a(tensor, "torch", "Tensor"):
            raise SalvageError("it is not PyTorch's; copy it with salvage_bytes")
        if _is_a(tensor, "torch.distributed.tensor", "DTensor"):
            return self.shard_of(tensor)
        if _is_sharded(tensor):
            shards = tensor.local_shards()
            parts = [{"local": self.to_host(one.tensor), "offsets": list(one.metadata.shard_offsets)} for one in shards]
            return {"shards": parts, "shape": tuple(tensor.size())}
        if not tensor.is_cuda:
            return tensor
        if hasattr(tensor, "__tensor_flatten__"):
            names, context = tensor.__tensor_flatten__()
            inner = {name: self.to_host(getattr(tensor, name)) for name in names}
            return type(tensor).__tensor_unflatten__(inner, context, tensor.size(), tensor.stride())
        if tensor.is_sparse:
            indices, values = self.to_host(tensor._indices()), self.to_host(tensor._values())
            return self.torch.sparse_coo_tensor(indices, values, tensor.size(), device="cpu", check_invariants=False)
        if tensor.layout != self.torch.strided or tensor.is_quantized or tensor.is_nested:
            raise SalvageError("it is neither dense nor sparse COO; pass the dense tensors that it is made of")
        return self.dense(tensor)

    def shard_of(self, tensor: Any) -> Shard:
        mesh = tensor.device_mesh
        coordinate = mesh.get_coordinate()
        return Shard(
            local=self.to_host(tensor._local_tensor),
            shape=tuple(tensor.size()),
            stride=tuple(tensor.stride()),
            placements=[repr(placement) for placement in tensor.placements],
            mesh=mesh.mesh.tolist(),
            mesh_dim_names=mesh.mesh_dim_names,
            coordinate=None if coordinate is None else list(coordinate),
        )

    def dense(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        last = tensor.storage_offset() + sum((size - 1) * step for size, step in zip(tensor.size(), tensor.stride()))
        if tensor.numel() != 0 and (last + 1) * tensor.element_size() > storage.nbytes():
            raise SalvageError("its storage has been freed")
        result = self.torch.empty(0, dtype=tensor.dtype, device="cpu")
        result.set_(self.copy_of(storage), tensor.storage_offset(), tensor.size(), tensor.stride())
        if tensor.is_conj():
            result = result.conj()
        if tensor.is_neg():
            result = result._neg_view()
        return self.torch.Tensor._make_subclass(type(tensor), result, tensor.requires_grad)

    def copy_of(self, storage: Any) -> Any:
        address, size = key = (storage.data_ptr(), storage.nbytes())
        if key not in self.storages:
            if self.failure:
                raise self.failure
            host = self.torch.UntypedStorage(size, device="cpu")
            try:
                copy_to_host(host.data_ptr(), address, size, self.insist)
            except SalvageError as failure:
                self.failure = failure if failure._affects_all else None
                raise
            self.storages[key] = host
        return self.storages[key]


def _places(state: SalvageState) -> set[tuple[int, int]]:
    return {(stream["id"], stream["finished"]) for stream in state["unfinished"]}


def _describe(array: Any) -> str:
    return f"the {type(array).__name__}" + (f" of shape {list(array.shape)}" if hasattr(array, "shape") else "")


def salvage(value: Any, *, insist: bool = False) -> Any:
    """Returns `value` with each GPU tensor in it copied to the host, before or after a sticky CUDA error.

    Containers keep their types, and tensors their types, strides and shared storage. A tensor that is on the host
    already is not copied. A DTensor becomes a `Shard`. `salvage_state` says what may be wrong with the contents.

    It raises SalvageError unless it got every tensor. After a hardware error, and while the GPU is busy with work that
    does not end, it copies only if you `insist`.
    """
    copy_to_host(0, 0, 0, insist)
    before = salvage_state()
    arrays, holders, replacements = _survey(value)
    copier = _Copier(insist)
    losses = []
    for array in arrays:
        try:
            replacements[id(array)] = copier.to_host(array)
        except RuntimeError as error:
            replacements[id(array)] = None
            losses.append(f"{_describe(array)}: {error}")
    if before["stuck"] and not insist and not _places(before) <= _places(salvage_state()):
        raise SalvageError("the GPU's stuck work ran on during the copy, so the tensors may be of different steps")
    result = _rebuild(value, holders, replacements)
    if losses:
        failure = SalvageError(f"lost {len(losses)} of {len(arrays)} tensors; the first is {losses[0]}")
        failure.partial = result
        raise failure
    return result
