"""Any optax optimiser behind the interface of the batched Newton method."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from bmmjax.betabinom.newton_method import propose


class _AdaptedState(NamedTuple):
    inner: Any  # with random keys as plain numbers, which the host can store
    lowest: Array
    gain: Array


@jax.jit  # keeps constants inside, since `custom_vmap` cannot take them mapped
def _evaluate_in_box(points: Array, objective: Any, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Values and gradients at (problems, coordinates), held constant outside the box."""
    inside = jnp.clip(points.T, lower, upper)
    result = objective.evaluate(inside)
    return result.value, jnp.where(inside == points.T, result.gradient, 0).T


@jax.custom_batching.custom_vmap
def _evaluate_one(point: Array, problem: Array, shared: tuple[Any, Array, Array]) -> tuple[Array, Array]:
    values, gradients = _evaluate_in_box(jnp.broadcast_to(point, shared[1].T.shape), *shared)
    return values[problem], gradients[problem]


@_evaluate_one.def_vmap
def _evaluate_all(size: int, is_batched: list[Any], points: Array, problems: Array, shared: Any) -> Any:
    """Mapped over all problems, one evaluation of the batch serves them all."""
    # Under a mapped `cond`, JAX also broadcasts what the problems share. XLA cancels this with it.
    shared = jax.tree.map(lambda x, batched: x[0] if batched else x, shared, is_batched[2])
    return _evaluate_in_box(points, *shared), (True, True)


@jax.custom_jvp
def _line_search_objective(point: Array, problem: Array, shared: Any) -> Array:
    return _evaluate_one(point, problem, shared)[0]


@_line_search_objective.defjvp
def _line_search_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    value, gradient = _evaluate_one(*primals)
    return value, gradient @ tangents[0]


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap_keys(state: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


def _wrap_keys(state: Any, like: Any) -> Any:
    return jax.tree.map(
        lambda leaf, kind: jax.random.wrap_key_data(leaf) if _is_key(kind) else leaf, state, like
    )


def adapt(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Give any optimiser the interface of a batched `newton`: it is mapped over problems and projected."""
    optimizer = optax.with_extra_args_support(optimizer)

    def init(points: Array) -> _AdaptedState:
        inner = jax.vmap(lambda point: _unwrap_keys(optimizer.init(point)), -1, -1)(points)
        return _AdaptedState(inner, *jnp.full((2, points.shape[1]), jnp.inf))

    def update(
        grads: Array, state: _AdaptedState, points: Array, *, value: Array, hessian: Array, **extra: Any
    ) -> tuple[Array, _AdaptedState]:
        def update_one(grad: Array, inner: Any, point: Array, problem: Array, known: dict[str, Array]) -> Any:
            # A line search insists that its objective take every extra argument.
            def value_fn(point: Array, hessian: Any = None, obj_fn: Any = None) -> Array:
                return _line_search_objective(point, problem, (extra["objective"], lower, upper))

            def obj_fn(other: Array) -> Array:  # for optimisers that differentiate it twice, at `point`
                return known["value"] + (other - point) @ (grad + 0.5 * known["hessian"] @ (other - point))

            inner = _wrap_keys(inner, jax.eval_shape(optimizer.init, point))
            offered = {"grad": grad, "value_fn": value_fn, "obj_fn": obj_fn, **known}
            try:
                return _unwrap_keys(optimizer.update(grad, inner, point, **offered))
            except (AttributeError, TypeError) as error:
                raise ValueError(
                    f"optimizer failed with: {error}. It gets the parameters as one array, and the arguments "
                    f"{', '.join(offered)}. One that needs more, such as the two sets of parameters of "
                    "optax.lookahead, cannot be used: pass the optimiser inside it."
                ) from error

        lower, upper = extra["lower"], extra["upper"]
        below, above = lower - points, upper - points
        blocked = ((below > -1e-12) & (grads > 0)) | ((above < 1e-12) & (grads < 0))
        known = {"value": value, "hessian": hessian}
        updates, inner = jax.vmap(update_one, -1, -1)(
            jnp.where(blocked, 0, grads), state.inner, points, jnp.arange(len(value)), known
        )
        # Every optimiser is judged by one standard: what a Newton step would gain from its best point.
        _, gain = propose(grads, hessian, jnp.ones_like(value), below, above)
        gain = jnp.where(value <= state.lowest + extra["tolerance"], gain, jnp.inf)
        return jnp.clip(updates, below, above), _AdaptedState(inner, jnp.fmin(value, state.lowest), gain)

    return optax.GradientTransformationExtraArgs(init, update)
