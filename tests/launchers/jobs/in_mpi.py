"""in_mpi.py LIBRARY: rank 0 never comes to a barrier in which rank 1 waits."""

import ctypes
import sys
import time

mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
is_open_mpi = hasattr(mpi, "ompi_mpi_comm_world")
world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world")) if is_open_mpi else 0x44000000
linked = ctypes.CDLL(None)  # finds functions as a program that links MPI does
rank = ctypes.c_int()
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == linked.MPI_Init(None, None) == 0
assert linked.MPI_Comm_rank(world, ctypes.byref(rank)) == linked.MPI_Barrier(world) == 0
if rank.value == 0:
    time.sleep(100)  # [hang]
linked.MPI_Barrier(world)
