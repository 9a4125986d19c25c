"""Uses the copies of NCCL that the arguments name through ctypes, beside PyTorch's own, and all at once."""

import ctypes
import sys

import torch
import torch.distributed as dist
from common import join

FLOAT, SUM = 7, 0
pointer = ctypes.c_void_p


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def connect(path):
    library, unique_id, communicator = ctypes.CDLL(path), UniqueId(), pointer()
    assert library.ncclGetUniqueId(ctypes.byref(unique_id)) == 0
    assert library.ncclCommInitRank(ctypes.byref(communicator), 1, unique_id, 0) == 0
    return library, communicator


join()
copies = [connect(path) for path in sys.argv[1:]]
for number, (library, communicator) in enumerate(copies):
    source, target = torch.full((4,), number + 1.0), torch.zeros(4)
    buffers = pointer(source.data_ptr()), pointer(target.data_ptr())
    print(library.ncclGroupStart(), library.ncclBcast(buffers[0], 4, FLOAT, 0, communicator, None))
    print(library.ncclAllReduce(*buffers, 4, FLOAT, SUM, communicator, None), library.ncclGroupEnd())
    dist.all_reduce(target)
    print(target.tolist())
print([library.ncclCommDestroy(communicator) for library, communicator in copies])
dist.destroy_process_group()
