"""JAX finds NCCL and the driver with dlsym. The argument is the number of collectives."""

import os
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import RANK, WORLD_SIZE, Overstated, steps

address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(address, WORLD_SIZE, RANK, local_device_ids=[0], coordinator_bind_address=address)
mesh, by_rank = Mesh(np.array(jax.devices()), ("ranks",)), PartitionSpec("ranks")
values = jax.make_array_from_process_local_data(NamedSharding(mesh, by_rank), np.full(1024, RANK, np.float32))
local = jax.numpy.ones(1024)


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=by_rank, out_specs=by_rank)
def average(shard):
    return shard / 2 + jax.lax.pmean(shard, "ranks") / 2


@jax.jit
def double_tail(array):
    return 2 * jax.lax.slice(array, (array.size - 1024,), (array.size,))


def synchronize():
    values.block_until_ready()


for bad in steps(int(sys.argv[1]), synchronize):
    # XLA clamps indices, so the wild read needs an array that claims more memory than it has.
    source = jax.numpy.asarray(Overstated(local.unsafe_buffer_pointer())) if bad else local
    tail = double_tail(source)  # [fault]
    tail.block_until_ready()
    values = average(values)
