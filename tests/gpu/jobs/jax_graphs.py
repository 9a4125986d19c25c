"""XLA builds its graphs node by node, and changes their nodes when the buffers move."""

import jax
import jax.numpy as jnp


@jax.jit
def step(x, weight):
    for _ in range(8):
        x = jnp.tanh(jnp.sort(x @ weight)) + jnp.cumsum(x, axis=0) / 64
    return x


@jax.jit
def branchy(x):
    x = jax.lax.fori_loop(0, 3, lambda _, y: jnp.sort(jnp.cos(y)).T, x)
    return jax.lax.cond(x.sum() > 0, jnp.sin, jnp.tanh, x)


weight = jax.random.normal(jax.random.key(0), (64, 64))
kept = [jnp.ones((64, 64))]
for _ in range(30):
    kept.append(branchy(step(kept[-1], weight)))
print([float(each.sum()) for each in kept])
