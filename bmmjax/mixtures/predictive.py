"""What the components of a fitted mixture say about any number of new rows, with any missing values."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.arrays import materialise
from bmmjax._numerics.quantiles import student_mixture_quantiles
from bmmjax._numerics.shapes import block_size, bucket, map_blocks, padded
from bmmjax._numerics.special import log
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures import components as pooled
from bmmjax.mixtures.components import COMPONENTS_PER_CALL, Components
from bmmjax.mixtures.draws import Draws, Run
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel

_FEW_ROWS, _ROWS_PER_SIMULATION = 16, 512

_compiled = functools.partial(jax.jit, static_argnames="kernel", compiler_options=QUICK_COMPILE_OPTIONS)


class NewRows(NamedTuple):
    x: NDArray  # (rows, columns), with NaN for what is missing
    groups: NDArray  # each row's column of the components' `log_weights`
    given: NDArray | None = None


def _over_rows(
    work: Callable[[Block, NDArray, NDArray], Any], new: NewRows, size: int | None = None
) -> NDArray:
    """`work` on each block, its groups and its rows' numbers. Its result has the rows along the last axis.

    Where all rows miss the same columns, or are in the same group, a block says so only once.
    """
    x, groups, given = new
    observed, size = ~np.isnan(x), size or (_FEW_ROWS if len(x) <= 2 * _FEW_ROWS else block_size(len(x)))
    gaps_shown = 1 if (observed == observed[0]).all() else size
    groups_shown = size if np.ptp(groups) else 1
    anywhere = observed.any(axis=0)

    def of_rows(rows: NDArray) -> Any:
        seen = observed[rows[:gaps_shown]]
        seen[np.ptp(rows) + 1 :] = anywhere  # so the repeats that fill a block have no gaps to integrate out
        no_rounding, block_given = np.zeros((x.shape[1], 1)), None if given is None else given[rows].T
        block = Block(np.nan_to_num(x[rows].T), seen.T, no_rounding, block_given)
        return work(jax.device_put(block), groups[rows[:groups_shown]], rows)

    return map_blocks(of_rows, len(x), size, axis=-1)


class _Batch(NamedTuple):
    """Some components, ready to score rows. Those whose atoms are as drawn have no `predictive`."""

    atoms: Arrays | None
    predictive: Arrays | None
    log_weights: Array


def _prepare(components: Components, observed: Array, kernel: Any) -> _Batch:
    atoms, statistics, hyper, log_weights = components
    if statistics is None:
        return _Batch(atoms, None, log_weights)
    return _Batch(None, kernel.predictive(atoms, statistics, hyper, observed), log_weights)


_compiled_prepare = _compiled(_prepare)


def _batches(kernel: Kernel, components: Components, x: NDArray) -> tuple[Kernel, list[_Batch]]:
    """Drawn atoms need the kernel that suits the new rows' gaps, and statistics the one that made them."""
    kernel = kernel.for_data(x) if components.statistics is None else kernel
    observed = ~np.isnan(x).all(axis=0)[:, None]
    with double_precision():
        return kernel, [_compiled_prepare(batch, observed, kernel) for batch in components.in_batches()]


def _log_joint(batch: _Batch, block: Block, groups: Array, kernel: Any) -> Array:
    """(components, rows): the log of each component's weight times its density."""
    if batch.predictive is None:
        return kernel.log_density(batch.atoms, block) + batch.log_weights[:, groups]
    return kernel.log_predictive(batch.predictive, block) + batch.log_weights[:, groups]


@_compiled
def _add_batch(
    peak: Array, sums: Array, batch: _Batch, values: Array | None, block: Block, groups: Array, kernel: Any
) -> tuple[Array, Array]:
    """`sums` are those of the joint densities over exp(`peak`), alone and then times the values."""
    logs = materialise(functools.partial(_log_joint, kernel=kernel), batch, block, groups)
    new_peak = jnp.maximum(peak, logs.max(0))
    densities = materialise(lambda logs, peak: jnp.exp(logs - peak), logs, new_peak)
    if values is None:
        location = kernel.conditional(batch.predictive, block).location
        added = jnp.stack([densities.sum(0), (densities * location).sum(0)])
    else:
        added = values.T @ densities
    return new_peak, sums * jnp.exp(peak - new_peak) + added


def average(
    kernel: Kernel, components: Components, values: NDArray | None, new: NewRows
) -> tuple[NDArray, NDArray]:
    """The rows' log-densities, and each row's posterior mean of `values`, which has one row per component.

    None stands for each component's prediction of the first column.
    """
    (kernel, batches), width = (
        _batches(kernel, components, new.x),
        2 if values is None else 1 + values.shape[1],
    )
    tables: list[Any] = [None] * len(batches)
    if values is not None:
        table = padded(
            np.c_[np.ones(len(values)), values], len(batches) * COMPONENTS_PER_CALL, bucket(width, 8)
        )
        with double_precision():
            tables = jax.device_put(np.split(table, len(batches)))

    def of_block(block: Block, groups: NDArray, rows: NDArray) -> NDArray:
        peak: Any = np.full(len(rows), -1e300)
        sums: Any = np.zeros((width if values is None else bucket(width, 8), len(rows)))
        for batch, table in zip(batches, tables, strict=True):
            peak, sums = _add_batch(peak, sums, batch, table, block, groups, kernel)
        peak, sums = jax.device_get((peak, sums))
        with np.errstate(divide="ignore", invalid="ignore"):  # for a row that the kernel calls impossible
            return np.vstack([peak + np.log(sums[0]), sums[1:width] / sums[0]])

    result = _over_rows(of_block, new)
    return result[0], result[1:].T


def log_densities(kernel: Kernel, components: Components, new: NewRows) -> NDArray:
    return average(kernel, components, np.empty((len(components.log_weights), 0)), new)[0]


@_compiled
def _conditionals(batch: _Batch, block: Block, groups: Array, kernel: Any) -> list[Array]:
    """The log-weight, location, scale and degrees of freedom of every part of every component."""
    *student, log_share = kernel.conditional(batch.predictive, block)
    parts = jnp.broadcast_arrays(_log_joint(batch, block, groups, kernel) + log_share, *student)
    return [part.reshape(-1, part.shape[-1]) for part in parts]


def conditional_quantiles(
    kernel: Kernel, components: Components, levels: list[float], new: NewRows
) -> NDArray:
    """(rows, levels): of the first column, given the others."""
    kernel, batches = _batches(kernel, components, new.x)

    def of_block(block: Block, groups: NDArray, _: NDArray) -> NDArray:
        parts = jax.device_get([_conditionals(batch, block, groups, kernel) for batch in batches])
        logs, location, scale, df = map(np.concatenate, zip(*parts, strict=True))
        return student_mixture_quantiles(logs, location, scale, df, levels)

    return _over_rows(of_block, new).T


@functools.partial(jax.jit, static_argnames=("kernel", "each"), compiler_options=QUICK_COMPILE_OPTIONS)
def _mixture_densities(
    components: Components, block: Block, groups: Array, holder: Array | None, kernel: Any, each: int
) -> Array:
    logs = _log_joint(_prepare(components, block.observed, kernel), block, groups, kernel)
    if holder is not None:
        _, statistics, hyper, log_weights = components
        known = jnp.maximum(holder, 0)
        left_out = lax.cond(
            holder.max() < 0,
            lambda: 0.0 * holder,
            lambda: kernel.log_left_out(statistics, hyper, block, known),
        )
        left_out += jnp.log(jnp.expm1(log_weights[:, 0]))[known]
        logs = jnp.where(jnp.arange(len(logs))[:, None] == holder, left_out, logs)
    by_mixture = materialise(lambda x: x, logs.reshape(-1, each, logs.shape[-1]))
    peak = jnp.maximum(by_mixture.max(1), -1e300)
    return peak + log(jnp.exp(by_mixture - peak[:, None]).sum(1))


def mixture_densities(
    kernel: Kernel,
    batches: list[Components],
    each: int,
    new: NewRows,
    holders: NDArray | None = None,
    size: int | None = None,
) -> NDArray:
    """The (mixtures, rows) log-densities of mixtures that are `each` consecutive components.

    `holders` is (batches, rows). Where it is not −1, the row is one of that component's, and is left out of
    its statistics and of its weight, which must then count rows.
    """
    kernel = kernel.for_data(new.x) if batches[0].statistics is None else kernel
    with double_precision():
        batches = jax.device_put(batches)

    def of_block(block: Block, groups: NDArray, rows: NDArray) -> Any:
        held = [None] * len(batches) if holders is None else holders[:, rows]
        parts = [
            _mixture_densities(b, block, groups, h, kernel, each) for b, h in zip(batches, held, strict=True)
        ]
        return np.concatenate(jax.device_get(parts))

    return _over_rows(of_block, new, size)


def over_draws(run: Run, draws: Draws, new: NewRows) -> NDArray:
    """The (draws, rows) log-densities under each draw's atoms and weights."""
    components, each = pooled.drawn_components(run, draws)
    batches = components.in_batches(max(COMPONENTS_PER_CALL // each, 1) * each)
    return mixture_densities(run.sampler.kernel, batches, each, new)[: len(draws.labels)]


@functools.partial(jax.jit, static_argnames="kernel")
def _simulate(key: Array, atoms: Arrays, given: Array | None, kernel: Kernel) -> Array:
    return kernel.simulate(key, atoms, given)


def simulate(
    run: Run, n_rows: int, group: int, given: NDArray | None, generator: np.random.Generator
) -> NDArray:
    draws, n_blocks = run.draws.flat(pooled.MOST_DRAWS), -(-n_rows // _ROWS_PER_SIMULATION)
    weights = np.exp(pooled.group_log_weights(run, draws)[..., group])
    chosen = generator.choice(
        weights.size, n_blocks * _ROWS_PER_SIMULATION, p=weights.ravel() / weights.sum()
    )
    seeds = generator.integers(2**62, size=n_blocks)

    def of_rows(rows: NDArray) -> Array:
        atoms = {
            k: a[np.unravel_index(chosen[rows], weights.shape)] for k, a in draws.parameters.atoms.items()
        }
        key = jax.random.key(seeds[rows[0] // _ROWS_PER_SIMULATION])
        return _simulate(key, atoms, None if given is None else given[rows].T, run.sampler.kernel)

    return map_blocks(of_rows, n_rows, _ROWS_PER_SIMULATION)
