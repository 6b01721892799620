"""Cholesky factors and triangular inverses of stacks of small matrices."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

SMALL_STACK = 30_000  # in multiplications


def _for_stack(function: Callable[[Array], Array], stack: Array) -> Array:
    """Apply a LAPACK routine to a small stack at once, and to a larger one a matrix at a time.

    On a CPU, jaxlib hands parts of a larger stack to its thread pool and waits for them from inside that
    pool. Two programs that do so together can leave no thread to do the work, and hang for good.
    """
    if stack.ndim == 2 or math.prod(stack.shape) * stack.shape[-1] <= SMALL_STACK:
        return function(stack)

    def one_by_one(matrices: Array) -> Array:
        return lax.map(function, matrices.reshape(-1, *stack.shape[-2:])).reshape(stack.shape)

    return lax.platform_dependent(stack, cpu=one_by_one, default=function)


def cholesky(matrices: Array) -> Array:
    return _for_stack(lambda stack: lax.linalg.cholesky(stack, symmetrize_input=False), matrices)


def invert_lower(lower: Array) -> Array:
    def invert(stack: Array) -> Array:
        identity = jnp.broadcast_to(jnp.eye(stack.shape[-1], dtype=stack.dtype), stack.shape)
        return lax.linalg.triangular_solve(stack, identity, left_side=True, lower=True)

    return _for_stack(invert, lower)


def solve_lower(lower: Array, vectors: Array) -> Array:
    """Each matrix's inverse times its vector, by substitution in all of them at once."""

    def substitute(j: Array, solved: Array) -> Array:
        row = lower[..., j, :]
        return solved.at[..., j].set((vectors[..., j] - (row * solved).sum(-1)) / row[..., j])

    return lax.fori_loop(0, lower.shape[-1], substitute, jnp.zeros_like(vectors))


def log_diagonal(lower: Array) -> Array:
    """The log-determinant of triangular matrices."""
    return jnp.log(jnp.diagonal(lower, axis1=-2, axis2=-1)).sum(-1)


def transform(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    return (matrices * vectors[..., None, :]).sum(-1)


def gram(root: Array) -> Array:
    """RᵀR."""
    return jnp.swapaxes(root, -1, -2) @ root
