"""What a fitted mixture says about any number of new rows, with any missing values."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from bmmjax._numerics.arrays import stage
from bmmjax._numerics.quantiles import student_mixture_quantiles
from bmmjax._numerics.shapes import bucket, padded
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures.draws import Run
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.row_blocks import TERMS_A_CALL, in_chunks, over_rows
from bmmjax.mixtures.terms import Terms, group_log_weights, thinned

_compiled = functools.partial(jax.jit, static_argnames="kernel", compiler_options=QUICK_COMPILE_OPTIONS)


class _Chunk(NamedTuple):
    """Some terms on the device."""

    predictive: Arrays
    log_weights: Array  # (terms, groups + 2)


@_compiled
def _predictive(statistics: Array, hyper: Arrays, seen: Array, kernel: Kernel) -> Arrays:
    zeros = jnp.zeros(seen.shape)
    return kernel.predictive(statistics, hyper, Block(zeros, seen, zeros))


def _chunks(kernel: Kernel, terms: Terms, x: NDArray) -> list[_Chunk]:
    seen, spare = ~np.isnan(x).all(axis=0)[:, None], -len(terms.draw) % TERMS_A_CALL
    log_weights = np.pad(terms.log_weights.T, ((0, spare), (0, 0)), constant_values=-np.inf)
    pairs = zip(in_chunks(terms[:2]), in_chunks(log_weights), strict=True)
    with double_precision():
        return [_Chunk(_predictive(*own, seen, kernel), weights) for own, weights in pairs]  # type: ignore[arg-type]


def _log_terms(chunk: _Chunk, block: Block, groups: Array, kernel: Kernel) -> Array:
    return kernel.log_predictive(chunk.predictive, block) + chunk.log_weights[:, groups]


@_compiled
def _add_chunk(
    peak: Array, sums: Array, chunk: _Chunk, values: Array | None, block: Block, groups: Array, kernel: Kernel
) -> tuple[Array, Array]:
    """`sums` are those of the terms' densities over exp(`peak`), alone and then times their values."""
    logs = stage(functools.partial(_log_terms, kernel=kernel), chunk, block, groups)
    new_peak = jnp.maximum(peak, logs.max(0))
    densities = stage(lambda logs, peak: jnp.exp(logs - peak), logs, new_peak)
    if values is None:
        location = kernel.conditional(chunk.predictive, block).location
        own = jnp.stack([densities.sum(0), (densities * location).sum(0)])
    else:
        own = values.T @ densities
    return new_peak, sums * jnp.exp(peak - new_peak) + own


def average(
    kernel: Kernel, terms: Terms, values: NDArray | None, x: NDArray, groups: NDArray
) -> tuple[NDArray, NDArray]:
    """The rows' log-densities, and each row's posterior mean of `values`, which has one row a term.

    None stands for each term's prediction of the first column.
    """
    chunks, width = _chunks(kernel, terms, x), 2 if values is None else 1 + values.shape[1]
    tables: list[Any] = [None] * len(chunks)
    if values is not None:
        tables = in_chunks(padded(np.c_[np.ones(len(values)), values], len(values), bucket(width, 8)))

    def of_block(block: Block, own_groups: NDArray) -> NDArray:
        peak: Any = np.full(block.values.shape[1], -1e300)
        sums: Any = np.zeros((width if values is None else bucket(width, 8), len(peak)))
        for chunk, table in zip(chunks, tables, strict=True):
            peak, sums = _add_chunk(peak, sums, chunk, table, block, own_groups, kernel)
        peak, sums = jax.device_get((peak, sums))
        return np.vstack([peak + np.log(sums[0]), sums[1:width] / sums[0]])

    result = over_rows(of_block, x, groups)
    return result[0], result[1:].T


@_compiled
def _conditionals(chunk: _Chunk, block: Block, groups: Array, kernel: Kernel) -> list[Array]:
    """Each term's log-density, location, scale and degrees of freedom."""
    student = kernel.conditional(chunk.predictive, block)
    return jnp.broadcast_arrays(_log_terms(chunk, block, groups, kernel), *student)


def conditional_quantiles(
    kernel: Kernel, terms: Terms, levels: list[float], x: NDArray, groups: NDArray
) -> NDArray:
    """(rows, levels): of the first column, given the others."""
    chunks = _chunks(kernel, terms, x)

    def of_block(block: Block, own_groups: NDArray) -> NDArray:
        parts = jax.device_get([_conditionals(chunk, block, own_groups, kernel) for chunk in chunks])
        logs, location, scale, df = map(np.concatenate, zip(*parts, strict=True))
        return student_mixture_quantiles(logs, location, scale, df, levels)

    return over_rows(of_block, x, groups).T


@_compiled
def _log_joint(atoms: Arrays, log_weights: Array, block: Block, groups: Array, kernel: Kernel) -> Array:
    return kernel.log_density(atoms, block) + log_weights[:, groups]


def over_draws(run: Run, summarise: Callable[[NDArray], Any], x: NDArray, groups: NDArray) -> NDArray:
    """Summaries of the (draws, rows) log-densities under each draw's own atoms and weights."""
    draws, kernel = thinned(run), run.sampler.kernel.for_data(x)
    log_weights = group_log_weights(run, draws)
    # Most components of a draw have no weight to speak of.
    draw, component = np.nonzero((log_weights.max(axis=1) > -14) | (draws.counts.sum(axis=1) > 0))
    atoms = {name: values[draw, component] for name, values in draws.parameters.atoms.items()}
    chunks = in_chunks((atoms, log_weights[draw, :, component]))
    starts = np.unique(draw, return_index=True)[1][1:]

    def of_block(block: Block, own_groups: NDArray) -> NDArray:
        parts = jax.device_get([_log_joint(*chunk, block, own_groups, kernel) for chunk in chunks])
        by_draw = []
        for logs in np.split(np.concatenate(parts)[: len(draw)], starts):
            peak = logs.max(axis=0)
            by_draw.append(peak + np.log(np.exp(logs - peak).sum(axis=0)))
        return np.asarray(summarise(np.array(by_draw)))

    return over_rows(of_block, x, groups)
