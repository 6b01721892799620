"""A random step for many times at once."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics.noise import Noise


class _Rationed(Noise):
    """Hands out the numbers that it was given. Without any, it only counts how many are asked for."""

    def __init__(self, pools: dict[str, Array] | None = None) -> None:
        self.pools, self.taken = pools, collections.Counter[str]()

    def _take(self, kind: str, draw: Callable[[Array, tuple[int]], Array], shape: tuple[int, ...]) -> Array:
        start = self.taken[kind]
        self.taken[kind] += math.prod(shape)
        if self.pools is None:
            return jnp.zeros(shape)
        return self.pools[kind][start : self.taken[kind]].reshape(shape)


def map_lanes(noise: Noise, step: Callable[..., Any], arguments: tuple[Any, ...], most: int) -> Any:
    """`step(noise, *argument)` along the first axis of the arguments, at `most` so many lanes at a time.

    A lane needs far fewer random numbers than a `Noise` of its own would draw, so they are counted first.
    """
    count = len(jax.tree.leaves(arguments)[0])
    n_batches = -(-count // max(most, 1))
    lanes = np.minimum(np.arange(n_batches * -(-count // n_batches)), count - 1).reshape(n_batches, -1)
    tally = _Rationed()
    jax.eval_shape(lambda every: step(tally, *jax.tree.map(lambda x: x[0], every)), arguments)

    def run_batch(batch: tuple[Array, tuple[Any, ...]]) -> Any:
        pools = {
            kind: getattr(jax.random, kind)(jax.random.fold_in(batch[0], number), (lanes.shape[1], size))
            for number, (kind, size) in enumerate(tally.taken.items())
        }
        return jax.vmap(lambda own, lane: step(_Rationed(own), *lane))(pools, batch[1])

    if n_batches == 1:
        return run_batch((noise.key(), arguments))
    results = lax.map(
        run_batch, (jax.random.split(noise.key(), n_batches), jax.tree.map(lambda x: x[lanes], arguments))
    )
    return jax.tree.map(lambda x: x.reshape(lanes.size, *x.shape[2:])[:count], results)
