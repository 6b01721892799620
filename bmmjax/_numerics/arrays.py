"""Array helpers for compiled code."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")
AnyArray: TypeAlias = Any
"""A field that is NumPy while the host prepares it, and JAX inside compiled code."""


def reduce_slices(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    """Reduce a short leading axis slice by slice.

    XLA on a CPU vectorises this along the remaining axes, which it does not do for a reduction.
    """
    return functools.reduce(combine, list(x))


def select(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """`jnp.where` over pytrees whose leaves end in the axes of `condition`. Keeps the types of `other`."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.broadcast_to(condition, b.shape), a, b).astype(b.dtype), chosen, other
    )


def materialise(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """`function(*arguments)`, computed once and kept in memory.

    XLA on a CPU fuses a long elementwise chain into each of its users, which repeats it and stops it
    from vectorising. It does not fuse across a branch, so this is a branch that is always taken.
    """

    def behind_branch(*values: Array) -> Tree:
        def never(*_: Array) -> Tree:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *values))

        return jax.lax.cond(jax.lax.optimization_barrier(jnp.array(True)), function, never, *values)

    return jax.lax.platform_dependent(*arguments, cpu=behind_branch, default=function)
