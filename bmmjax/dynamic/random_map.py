"""A random step, mapped over many times at once."""

import collections
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics.random_stream import RandomStream


class _Rationed(RandomStream):
    """Hands out the numbers that it was given. Without any, it only counts how many are asked for."""

    def __init__(self, pools: dict[str, Array] | None = None) -> None:
        self.pools, self.taken = pools, collections.Counter[str]()

    def _take(self, kind: str, draw: Callable[[Array, tuple[int]], Array], shape: tuple[int, ...]) -> Array:
        start = self.taken[kind]
        self.taken[kind] += math.prod(shape)
        if self.pools is None:
            return jnp.zeros(shape)
        return self.pools[kind][start : self.taken[kind]].reshape(shape)


def random_map(stream: RandomStream, step: Callable[..., Any], arguments: tuple[Any, ...], most: int) -> Any:
    """`step(stream, *argument)` along the first axis of the arguments, for at `most` so many entries at once.

    An entry needs far fewer random numbers than a `RandomStream` would draw, so they are counted first.
    """
    count = len(jax.tree.leaves(arguments)[0])
    n_batches = -(-count // max(most, 1))
    batches = np.minimum(np.arange(n_batches * -(-count // n_batches)), count - 1).reshape(n_batches, -1)
    tally = _Rationed()
    jax.eval_shape(lambda every: step(tally, *jax.tree.map(lambda x: x[0], every)), arguments)

    def run_batch(batch: tuple[Array, tuple[Any, ...]]) -> Any:
        pools = {
            kind: getattr(jax.random, kind)(jax.random.fold_in(batch[0], number), (batches.shape[1], size))
            for number, (kind, size) in enumerate(tally.taken.items())
        }
        return jax.vmap(lambda numbers, entry: step(_Rationed(numbers), *entry))(pools, batch[1])

    if n_batches == 1:
        return run_batch((stream.key(), arguments))
    results = lax.map(
        run_batch, (jax.random.split(stream.key(), n_batches), jax.tree.map(lambda x: x[batches], arguments))
    )
    return jax.tree.map(lambda x: x.reshape(batches.size, *x.shape[2:])[:count], results)
