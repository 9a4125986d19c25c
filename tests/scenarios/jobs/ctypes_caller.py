"""Calls NCCL through ctypes on PyTorch's tensors, as vLLM does: COLLECTIVES [--healthy]."""

import ctypes
import sys

import torch
from support import RANK, WORLD_SIZE, share, steps

GROUP = 10
INT64, SUM = 4, 0
pointer = ctypes.c_void_p


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


nccl = ctypes.CDLL("libnccl.so.2")


def call(name, *arguments):
    if result := getattr(nccl, name)(*arguments):
        raise RuntimeError(f"{name} returned {result}")


def new_id():
    unique_id = UniqueId()
    call("ncclGetUniqueId", ctypes.byref(unique_id))
    return bytes(unique_id)


torch.cuda.set_device(RANK % torch.cuda.device_count())
inputs = [torch.full((256,), RANK + i, dtype=torch.int64, device="cuda") for i in range(GROUP)]
outputs = [torch.zeros(256, dtype=torch.int64, device="cuda") for _ in range(GROUP)]
indices = {bad: torch.tensor([256 if bad else 0], device="cuda") for bad in (False, True)}
communicator = pointer()
call("ncclCommInitRank", ctypes.byref(communicator), WORLD_SIZE, UniqueId.from_buffer_copy(share(new_id)), RANK)
stream = pointer(torch.cuda.current_stream().cuda_stream)

groups = int(sys.argv[1]) // GROUP
for bad in [False] * groups if "--healthy" in sys.argv else steps(groups, torch.cuda.synchronize):
    outputs[0][indices[bad]]  # [fault]
    call("ncclGroupStart")
    for i in range(GROUP):
        buffers = pointer(inputs[i].data_ptr()), pointer(outputs[i].data_ptr())
        call("ncclAllReduce", *buffers, ctypes.c_size_t(256), INT64, SUM, communicator, stream)
    call("ncclGroupEnd")
print("sums", [output.sum().item() for output in outputs])
call("ncclCommDestroy", communicator)
