"""in_mpi.py LIBRARY: rank 0 computes after a barrier, and never comes to the next, in which rank 1 waits."""

import ctypes
import sys

mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
is_open_mpi = hasattr(mpi, "ompi_mpi_comm_world")
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")) if is_open_mpi else 0x44000000
rank = ctypes.c_int()
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == mpi.MPI_Init(None, None) == 0
assert mpi.MPI_Comm_rank(world, ctypes.byref(rank)) == mpi.MPI_Barrier(world) == 0
if rank.value == 0:
    sum(range(10**10))  # [hang]
mpi.MPI_Barrier(world)
