"""A safeguarded Newton method with box constraints, as an optax transformation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from bmmjax._numerics.arrays import reduce_slices, select

_AT_BOUND = 1e-12
_SUFFICIENT_DECREASE = 1e-4


class NewtonState(NamedTuple):
    """The last accepted point and the step that is being tried from it."""

    origin: Array
    value: Array
    step: Array
    slope: Array  # the gradient times the step
    radius: Array
    gain: Array  # the decrease still expected: stop when it is small
    on_detour: Array  # the step failed, and a second one from its end is being tried


def _dot(a: Array, b: Array) -> Array:
    return reduce_slices(jnp.add, a * b)


def _longest(step: Array) -> Array:
    return reduce_slices(jnp.maximum, jnp.abs(step))


def _identity(like: Array) -> Array:
    return jnp.eye(len(like), dtype=bool).reshape(like.shape[:1] * 2 + (1,) * (like.ndim - 1))


def _solve_modified(matrix: Array, right: Array) -> Array:
    """Solve a symmetric system of about unit diagonal, made positive definite along the way.

    Gauss-Jordan elimination, with the pivots of Gill and Murray: a negative one changes sign, and
    none is so small that its column could blow up. A positive definite matrix is left as it is.
    """
    rows = jnp.arange(len(right)).reshape((-1,) + (1,) * (right.ndim - 1))
    smallest = 100 * jnp.finfo(right.dtype).eps

    def eliminate(j: Array, system: Array) -> Array:
        row = system[j]
        beyond = _longest(jnp.where(rows > j, row[:-1], 0))
        row = row / jnp.maximum(jnp.maximum(jnp.abs(row[j]), beyond * beyond), smallest)
        return jnp.where((rows == j)[:, None], row[None], system - system[:, j][:, None] * row[None])

    return lax.fori_loop(0, len(right), eliminate, jnp.concatenate([matrix, right[:, None]], 1))[:, -1]


def propose(
    gradient: Array, hessian: Array, radius: Array, below: Array, above: Array
) -> tuple[Array, Array]:
    """A descent step within [below, above] and the radius, and the decrease that Newton's model expects."""
    identity = _identity(gradient)
    frozen = ((below > -_AT_BOUND) & (gradient >= 0)) | ((above < _AT_BOUND) & (gradient <= 0))
    # Damping by the gradient holds flat directions to the radius, and vanishes at an optimum.
    damping = 0.3 * jnp.abs(gradient) / radius[None]
    diagonal = jnp.abs(reduce_slices(jnp.add, jnp.where(identity, hessian, 0))) + damping
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    matrix = (hessian + jnp.where(identity, damping[None], 0)) * scale[None] * scale[:, None]

    def solve(is_first: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, held, gain = carry
        moved = jnp.where(held, step, 0)
        right = jnp.where(held, 0, -gradient * scale - _dot(matrix, (moved / scale)[:, None]))
        free = _solve_modified(jnp.where(held[None] | held[:, None], identity, matrix), right) * scale
        gain = jnp.where(is_first == 0, -0.5 * _dot(gradient, free), gain)
        step = moved + free * (radius / jnp.maximum(_longest(free), radius))[None]
        return jnp.clip(step, below, above), held | (step < below) | (step > above), gain

    # The second pass holds the coordinates that hit the box, and lets the others make up for them.
    step, _, gain = lax.fori_loop(0, 2, solve, (jnp.zeros_like(gradient), frozen, jnp.zeros_like(radius)))
    steepest = jnp.clip(jnp.clip(-gradient * scale * scale, -radius[None], radius[None]), below, above)
    descends = _dot(gradient, step) < 1e-3 * _dot(gradient, steepest)
    return jnp.where(descends[None], step, steepest), gain


def _advance(
    state: NewtonState, point: Array, value: Array, gradient: Array, hessian: Array, room: tuple[Array, Array]
) -> tuple[Array, NewtonState]:
    """The next point: on from a good `point`, round a promising one, or back from a bad one."""
    change = value - state.value
    accepted = change <= _SUFFICIENT_DECREASE * state.slope
    length = _longest(state.step)
    radius = jnp.where(change < 0.25 * state.slope, jnp.maximum(state.radius, 2 * length), state.radius)
    shorter = jnp.where(length > 0, jnp.minimum(state.radius, 0.5 * length), radius)
    step, gain = propose(gradient, hessian, jnp.where(accepted, radius, shorter), *room)
    slope, direct = _dot(gradient, step), jnp.zeros_like(state.on_detour)
    onward = NewtonState(point, value, step, slope, radius, gain, direct)

    # A long step leaves the floor of a curved valley, and one more usually lands further down it.
    detour = ~accepted & ~state.on_detour & (change < -slope)

    parabola = state.slope / (2 * (state.slope - change))
    shrink = jnp.where(parabola > 0.15, jnp.minimum(parabola, 0.5), 0.15)
    slope = shrink * state.slope
    back = NewtonState(state.origin, state.value, shrink[None] * state.step, slope, shorter, -slope, direct)

    target = select(accepted | detour, point + step, back.origin + back.step)
    return target, select(accepted, onward, select(detour, state._replace(on_detour=detour), back))


def newton(radius: float = 1.5, *, batched: bool = False) -> optax.GradientTransformationExtraArgs:
    """Newton's method for minimisation, safe far from an optimum and on a boundary.

    The step solves (H + E + 0.3 diag(|g|) / r) d = −g, where E is zero if H is positive definite and
    otherwise makes it so, and no coordinate moves further than the trust radius r. If the next value
    is not lower, the method tries one more step from there where that looks promising, and
    otherwise goes back along the first. `state.origin` is always the best point
    so far, `state.value` its value, and `state.gain` the decrease that is still expected.

    `update(grads, state, params, *, value, hessian, lower=None, upper=None)` takes `params` as any
    pytree, `hessian` as `jax.hessian` gives it or as one matrix, and optional bounds shaped like
    `params`. A point outside them does not count, and is moved inside.
    It is meant for a few dozen parameters at most.

    Args:
        radius: the first trust radius.
        batched: treat `params` as one (coordinates, problems) array of independent problems, with a
            value and a Hessian for each along the last axis. This is much faster than `jax.vmap`.

    >>> loss = lambda x: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
    >>> optimizer, x = newton(), jnp.array([-1.2, 1.0])
    >>> @jax.jit
    ... def step(x, state):
    ...     value, grads = jax.value_and_grad(loss)(x)
    ...     updates, state = optimizer.update(grads, state, x, value=value, hessian=jax.hessian(loss)(x))
    ...     return optax.apply_updates(x, updates), state
    >>> state = optimizer.init(x)
    >>> while state.gain > 1e-9:
    ...     x, state = step(x, state)
    >>> [round(float(coordinate), 3) for coordinate in x]
    [1.0, 1.0]

    E is the modification of Gill and Murray's Cholesky factorisation.
    """

    def flatten(tree: Any) -> Array:
        return tree if batched else ravel_pytree(tree)[0]

    def init(params: Any) -> NewtonState:
        point = flatten(params)
        infinity, zero, start = (jnp.full(point.shape[1:], x, point.dtype) for x in (jnp.inf, 0, radius))
        return NewtonState(point, infinity, jnp.zeros_like(point), zero, start, infinity, zero > 0)

    def update(
        grads: Any,
        state: NewtonState,
        params: Any,
        *,
        value: Array,
        hessian: Any,
        lower: Any = None,
        upper: Any = None,
        **_: Any,
    ) -> tuple[Any, NewtonState]:
        point = flatten(params)
        below = (-jnp.inf if lower is None else flatten(lower)) - point
        above = (jnp.inf if upper is None else flatten(upper)) - point
        matrix = hessian if batched else _as_matrix(hessian, params)
        target, advanced = _advance(
            state, point, jnp.asarray(value, point.dtype), flatten(grads), matrix, (below, above)
        )
        inward = jnp.clip(0, below, above)
        updates, state = select(_longest(inward) > 1e-9, (inward, state), (target - point, advanced))
        return updates if batched else ravel_pytree(params)[1](updates), state

    return optax.GradientTransformationExtraArgs(init, update)


def _as_matrix(hessian: Any, params: Any) -> Array:
    """One matrix from the nested blocks that `jax.hessian` returns for a pytree."""
    blocks, sizes = jax.tree.leaves(hessian), [jnp.size(leaf) for leaf in jax.tree.leaves(params)]
    if len(blocks) == 1:
        return jnp.reshape(blocks[0], (sum(sizes), sum(sizes)))
    remaining = iter(blocks)
    return jnp.block([[jnp.reshape(next(remaining), (rows, columns)) for columns in sizes] for rows in sizes])
