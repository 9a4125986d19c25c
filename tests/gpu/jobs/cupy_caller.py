"""CuPy's own NCCL binding, in groups. The argument is the number of collectives."""

import sys

import cupy
from cupy.cuda import nccl
from support import RANK, WORLD_SIZE, share, steps

GROUP = 10

cupy.cuda.Device(RANK % cupy.cuda.runtime.getDeviceCount()).use()
store_at = cupy.RawKernel('extern "C" __global__ void store_at(float* p, long long i) { p[i] = 1; }', "store_at")
arrays = [cupy.full(1000, RANK + i, dtype=cupy.float32) for i in range(GROUP)]
communicator = nccl.NcclCommunicator(WORLD_SIZE, share(nccl.get_unique_id), RANK)
stream = cupy.cuda.get_current_stream()

for bad in steps(int(sys.argv[1]) // GROUP, stream.synchronize):
    store_at((1,), (1,), (arrays[0], cupy.int64(2**40 if bad else 0)))  # [fault]
    nccl.groupStart()
    for array in arrays:
        communicator.allReduce(array.data.ptr, array.data.ptr, array.size, nccl.NCCL_FLOAT32, nccl.NCCL_MAX, stream.ptr)
    nccl.groupEnd()
