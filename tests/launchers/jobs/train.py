"""A job over the simulator for any launcher: train.py RANK_VARIABLE RANKS CULPRIT... [--early | --absent]

The n-th start in a working directory fails on the n-th culprit; one that is no rank leaves it healthy. With --early
it fails before any rank joins. With --absent the others try to join, and it fails once a file "waiting" appears.
"""

import ctypes
import importlib.util
import os
import sys
import time
from pathlib import Path

FLOAT32, SUM = 7, 0
ROWS = 16


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def simulated_torch():
    """Under another name, since a launcher may have imported the real one."""
    source = Path(__file__).resolve().parents[3] / "tools/sim/python/site-packages/torch/__init__.py"
    spec = importlib.util.spec_from_file_location("simulated_torch", source)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def nccl(name, *arguments):
    if result := getattr(ctypes.CDLL("libnccl.so.2"), name)(*arguments):
        raise RuntimeError(f"{name} returned {result}")


def await_files(files):
    while not all(file.exists() for file in files):
        time.sleep(0.02)


class Start:
    """One rank's part in one start of the job. Ranks meet through files in the working directory."""

    def __init__(self, rank, ranks):
        self.rank, self.ranks = rank, ranks
        self.number = len(list(Path().glob(f"started.*.{rank}")))
        self.meet("started")

    def meet(self, name, value=b""):
        """Waits for all ranks, and returns rank 0's value."""
        files = [Path(f"{name}.{self.number}.{rank}") for rank in range(self.ranks)]
        draft = Path(f"draft.{self.rank}")
        draft.write_bytes(value)
        draft.rename(files[self.rank])
        await_files(files)
        return files[0].read_bytes()


def train(rank, ranks, culprits, flags, place=None, on_gpu=lambda: None):
    """`place` is the rank in the communicator, and `on_gpu` is called after the first use of the GPU."""
    torch = simulated_torch()
    start = Start(rank, ranks)
    guilty = rank == culprits[start.number]
    torch.cuda.set_device(rank)
    table = torch.ones(ROWS, 4, device="cuda")
    on_gpu()

    def look_up(row):
        rows = torch.nn.functional.embedding(torch.tensor([row], device="cuda"), table)  # [fault]
        torch.cuda.synchronize()
        return rows

    unique_id, communicator = UniqueId(), ctypes.c_void_p()
    nccl("ncclGetUniqueId", ctypes.byref(unique_id))
    unique_id = UniqueId.from_buffer_copy(start.meet("id", bytes(unique_id)))
    if flags and guilty:
        await_files([Path("waiting")] if "--absent" in flags else [])
        look_up(ROWS)
    if "--early" in flags:
        start.meet("never")
    nccl("ncclCommInitRank", ctypes.byref(communicator), ranks, unique_id, rank if place is None else place)
    for step in range(4):
        rows = look_up(ROWS if guilty and step == 3 else step)
        data = ctypes.c_void_p(rows.data_ptr())
        nccl("ncclAllReduce", data, data, ctypes.c_size_t(4), FLOAT32, SUM, communicator, None)
        torch.cuda.synchronize()
        start.meet(f"step{step}")
    nccl("ncclCommDestroy", communicator)


def plan(arguments):
    """The arguments of `train` after the rank."""
    ranks, *culprits = (int(word) for word in arguments if not word.startswith("--"))
    return ranks, culprits, [word for word in arguments if word.startswith("--")]


def shifted(rank, ranks):
    """A place that is not the rank, so that a right verdict shows that the launcher's variables were read."""
    return (rank + 1) % ranks


def worker(rank, sets_rank, arguments):
    """For launchers that start a function. It sets RANK "never", or "before" or "after" it first uses the GPU."""
    ranks, culprits, flags = plan(arguments)
    if sets_rank == "never":
        return train(rank, ranks, culprits, flags)

    def set_rank():
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))

    if sets_rank == "before":
        set_rank()
    return train(rank, ranks, culprits, flags, shifted(rank, ranks), set_rank)


if __name__ == "__main__":
    own, chosen = int(os.environ[sys.argv[1]]), plan(sys.argv[2:])
    train(own, *chosen, place=shifted(own, chosen[0]))
