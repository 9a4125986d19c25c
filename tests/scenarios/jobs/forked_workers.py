"""Makes NCCL's id or writes a dossier, and then forks two workers. The second one faults: id|dossier."""

import ctypes
import multiprocessing
import os
import sys

import torch

INT64, SUM = 4, 0
pointer = ctypes.c_void_p


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def work(rank):
    os.environ["NCCL_HOSTID"] = f"rank{rank}"
    table = torch.ones(4, 4, device="cuda")
    if sys.argv[1] == "id":
        communicator = pointer()
        assert join(ctypes.byref(communicator), 2, unique_id, rank) == 0
    torch.nn.functional.embedding(torch.tensor([9 * rank], device="cuda"), table).sum().item()  # [fault]


nccl = ctypes.CDLL("libnccl.so.2")
unique_id = UniqueId()
if sys.argv[1] == "id":
    assert nccl.ncclGetUniqueId(ctypes.byref(unique_id)) == 0
else:
    ctypes.CDLL(None).ncclguard_write_dossier()
join = nccl.ncclCommInitRank  # looked up once the parent is watched

workers = [multiprocessing.get_context("fork").Process(target=work, args=(rank,)) for rank in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
print([worker.exitcode for worker in workers])
