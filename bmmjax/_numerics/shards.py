"""What a step needs when its rows are shared among devices by `jax.shard_map`. Otherwise these do nothing.

Every device holds some rows and a copy of all parameters. It draws the same random numbers as the others
for the parameters, and separate numbers for its rows.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics.random_stream import RandomStream

AXIS = "bmmjax_shards"
Tree = TypeVar("Tree")


def count() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[AXIS] if AXIS in mesh.manual_axes else 1


def position() -> Array | int:
    return lax.axis_index(AXIS) if count() > 1 else 0


def total(local: Tree) -> Tree:
    """The sum over all devices."""
    return lax.psum(local, AXIS) if count() > 1 else local


def for_rows(stream: RandomStream) -> RandomStream:
    """Random numbers that differ between the devices."""
    if count() == 1:
        return stream
    return RandomStream(
        jax.random.fold_in(jax.random.key((stream.uniform() * 2.0**52).astype(int)), position())
    )


def from_any(stream: RandomStream, local: Array, can_offer: Array) -> Array:
    """One device's value on all of them, drawn from among those that can offer one."""
    if count() == 1:
        return local
    chosen = jnp.argmax(lax.all_gather(can_offer, AXIS) * stream.uniform((count(),)))
    return total(jnp.where(position() == chosen, local, 0))
