"""The compiled loop that drives a batch of problems with an optax optimiser."""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from bmmjax._numerics.arrays import AnyArray, select
from bmmjax._numerics.packing import pack, unpack
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.betabinom.coordinates import Pads
from bmmjax.betabinom.fitting.other_optimizers import adapt
from bmmjax.betabinom.newton_method import newton
from bmmjax.betabinom.objective import Batch, Strips

Optimizer: TypeAlias = optax.GradientTransformation | None


class Progress(NamedTuple):
    """Where each problem stands."""

    point: AnyArray
    optimizer_state: Any
    best_point: AnyArray
    best_value: AnyArray
    details: Any  # of the evaluation at the best point
    gain: AnyArray  # the decrease still expected
    steps: AnyArray


class Climbs(NamedTuple):
    """Problems, which run along the last axis: where each stands, its box, and its coordinates."""

    progress: Progress
    lower: AnyArray
    upper: AnyArray
    tolerance: AnyArray
    sizes: AnyArray
    pads: Pads
    limits: tuple[AnyArray, AnyArray]


class Call(NamedTuple):
    """What holds for one call of the compiled loop."""

    n_problems: AnyArray  # the rest are padding
    max_steps: AnyArray  # for a problem, over all calls
    pause_after: AnyArray  # steps in this call
    pause_at: AnyArray  # unfinished problems: fewer leave too many lanes idle


def _driver(optimizer: Optimizer) -> optax.GradientTransformationExtraArgs:
    return newton(batched=True) if optimizer is None else adapt(optimizer)


@functools.lru_cache(maxsize=32)
def _state_shapes(optimizer: Optimizer, dimension: int) -> Any:
    """The shapes and types of one problem's optimiser state."""
    return jax.eval_shape(_driver(optimizer).init, jax.ShapeDtypeStruct((dimension, 1), jnp.float64))


def start(point: AnyArray, optimizer: Optimizer, details: Any = None) -> Progress:
    count, shapes = point.shape[1], _state_shapes(optimizer, len(point))
    state = jax.tree.map(lambda x: np.zeros((*x.shape[:-1], count), x.dtype), shapes)
    unknown = np.full(count, np.inf)
    return Progress(
        point,
        state,
        point,
        unknown,
        np.zeros(count) if details is None else details,
        unknown,
        np.zeros(count, int),
    )


@functools.lru_cache(maxsize=32)
def layout(optimizer: Optimizer, dimension: int) -> Climbs:
    """What a row of a packed table holds."""
    point = np.zeros((dimension, 1))
    pair = point, point
    return Climbs(start(point, optimizer), *pair, np.zeros(1), np.zeros(1, int), Pads(*pair), pair)


def is_unfinished(progress: Progress, tolerance: Any, max_steps: Any) -> Any:
    return (progress.gain > tolerance) & (progress.steps < max_steps)


def climb(
    objective: Any,
    progress: Progress,
    box: tuple[AnyArray, AnyArray],
    tolerance: AnyArray,
    call: Call,
    optimizer: Optimizer,
) -> Progress:
    """Take steps until it is time to pause. `objective` is a pytree with a method `evaluate`."""
    driver, extra = (
        _driver(optimizer),
        {"lower": box[0], "upper": box[1], "objective": objective, "tolerance": tolerance},
    )

    def is_going(progress: Progress) -> Array:
        is_real = jnp.arange(len(progress.steps)) < call.n_problems
        return is_real & is_unfinished(progress, tolerance, call.max_steps)

    def step(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        old, count = carry
        found = objective.evaluate(old.point)
        updates, state = driver.update(
            found.gradient, old.optimizer_state, old.point, value=found.value, hessian=found.hessian, **extra
        )
        best = select(
            found.value <= old.best_value,
            (old.point, found.value, found.details),
            (old.best_point, old.best_value, old.details),
        )
        new = Progress(optax.apply_updates(old.point, updates), state, *best, state.gain, old.steps + 1)
        return select(is_going(old), new, old), count + 1

    def should_continue(carry: tuple[Progress, Array]) -> Array:
        return (is_going(carry[0]).sum() > call.pause_at) & (carry[1] < call.pause_after)

    state = select(progress.steps == 0, driver.init(progress.point), progress.optimizer_state)
    return lax.while_loop(should_continue, step, (progress._replace(optimizer_state=state), jnp.array(0)))[0]


@functools.partial(jax.jit, static_argnames=("optimizer", "dimension"), compiler_options=SHORT_LOOP_OPTIONS)
def descend(table: Array, plan: Array, store: Array, optimizer: Optimizer, dimension: int) -> Array:
    """Take steps on the packed `Climbs` until it is time to pause, and return their packed `Progress`.

    `plan` is whether there is overdispersion, the `Call` and the `Strips`, end to end.
    """
    climbs = unpack(table, layout(optimizer, dimension))
    (overdispersed,), settings, strips = jnp.split(plan, [1, 1 + len(Call._fields)])
    call, strips = Call(*settings), strips.astype(jnp.int32).reshape(3, -1)
    batch = Batch(store, Strips(*strips), climbs.pads, climbs.limits, climbs.sizes, overdispersed > 0)
    return pack(
        climb(batch, climbs.progress, (climbs.lower, climbs.upper), climbs.tolerance, call, optimizer)
    )
