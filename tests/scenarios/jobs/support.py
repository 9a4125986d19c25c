"""What the test jobs share. It imports no framework."""

import os
import pickle
import time
from pathlib import Path

RANK = int(os.environ.get("RANK", 0))
WORLD_SIZE = int(os.environ.get("WORLD_SIZE", 1))
IS_LAST = RANK == WORLD_SIZE - 1


class Overstated:
    """Claims a terabyte of floats at an address, as a custom extension with a wrong size would."""

    def __init__(self, address):
        self.__cuda_array_interface__ = {"shape": (2**38,), "typestr": "<f4", "data": (address, False), "version": 2}


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.02)


def gate(name):
    """Waits until the test has looked at the running job."""
    print(f"at gate {name}.")
    await_file(name)


def share(make):
    """Gives every rank what `make` returns on rank 0."""
    if RANK == 0:
        Path("shared.new").write_bytes(pickle.dumps(make()))
        Path("shared.new").rename("shared")
    await_file("shared")
    return pickle.loads(Path("shared").read_bytes())


def steps(healthy, synchronize):
    """Yields whether to plant a fault: never before the gate "healthy", and then once, on the last rank."""
    yield from [False] * healthy
    synchronize()
    gate("healthy")
    yield IS_LAST
    synchronize()
