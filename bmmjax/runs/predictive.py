"""The posterior predictive distribution of a mixture, for any number of rows and any missing values.

Each cluster of each draw is one term of a large mixture. Its atom is integrated out given its rows.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.numerics.runtime import double_precision
from bmmjax.runs.draws import Draws, Run

_TERMS_A_CALL = 256
_FEW_ROWS, _MANY_ROWS = 8, 512
_DRAWS, _FEWEST_DRAWS = 400, 40
_TERMS, _TERMS_OF_MANY_ROWS, _SHARP_ROWS = 2048, 480, 5000

POOLED, NEW_GROUP = -2, -1
"""Positions after the groups' own: the training rows taken together, and a group that was not among them."""


class Terms(NamedTuple):
    statistics: NDArray
    hyper: dict[str, NDArray]
    log_weights: NDArray  # (groups + 2, terms)
    draw: NDArray
    component: NDArray  # K for a draw's empty components, which are all alike


def thinned(run: Run) -> Draws:
    """The draws that predictions use. Where each has many clusters or rows, fewer are enough."""
    clusters = run.draws.traces()["n_clusters"].mean() + 1
    terms = _TERMS if run.draws.labels.shape[-1] < _SHARP_ROWS else _TERMS_OF_MANY_ROWS
    return run.draws.flat(int(np.clip(terms / clusters, _FEWEST_DRAWS, _DRAWS)))


def group_log_weights(run: Run, draws: Draws) -> NDArray:
    """(draws, groups + 2, K)."""
    _, _, state, log_weights = draws.parameters
    sizes = draws.counts.sum(axis=-1, keepdims=True)
    pooled = logsumexp(log_weights, 1, sizes / sizes.sum(axis=1, keepdims=True))
    new = run.sampler.prior.new_group_log_weights(state, log_weights)
    return np.concatenate([log_weights, pooled[:, None], np.asarray(new)[:, None]], axis=1)


def make_terms(run: Run, draws: Draws) -> Terms:
    occupied, log_weights = draws.counts.sum(axis=1) > 0, group_log_weights(run, draws)
    spare = logsumexp(np.where(occupied[:, None], -1e30, log_weights), axis=-1, keepdims=True)
    draw, component = np.nonzero(np.pad(occupied, ((0, 0), (0, 1)), constant_values=True))
    return Terms(
        np.pad(draws.statistics, ((0, 0), (0, 1), (0, 0)))[draw, component],
        {name: np.asarray(values)[draw] for name, values in draws.parameters.hyper.items()},
        np.concatenate([log_weights, spare], axis=-1)[draw, :, component].T - np.log(len(occupied)),
        draw,
        component,
    )


@functools.partial(jax.jit, static_argnames=("kernel", "method"))
def _evaluate(arguments: tuple[Any, ...], block: Block, kernel: Kernel, method: str) -> Any:
    if method == "log_density":
        return kernel.log_density(arguments[0], block)
    return jax.lax.map(lambda term: getattr(kernel, method)(*term, block), arguments)


def _blocks(x: NDArray) -> Iterator[tuple[NDArray, Block]]:
    """Rows that miss the same columns, padded to one of two sizes."""
    observed = ~np.isnan(x)
    order = np.lexsort(observed.T)
    for same in np.split(order, np.flatnonzero(np.diff(observed[order], axis=0).any(axis=1)) + 1):
        size = _FEW_ROWS if len(same) <= 4 * _FEW_ROWS else _MANY_ROWS
        for first in range(0, len(same), size):
            chosen = same[first : first + size]
            values = np.nan_to_num(x[np.resize(chosen, size)].T)
            yield chosen, Block._make([values, observed[chosen[:1]].T, np.zeros((x.shape[1], 1))])


def evaluate(
    kernel: Kernel, method: str, arguments: tuple[Any, ...], x: NDArray
) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield some rows' positions and a kernel method's result for them, as (..., terms, rows)."""
    count = len(jax.tree.leaves(arguments)[0])
    filled = np.resize(np.arange(count), (-(-count // _TERMS_A_CALL), _TERMS_A_CALL))
    with double_precision():
        chunks = [jax.device_put(jax.tree.map(lambda a, own=own: a[own], arguments)) for own in filled]
    for chosen, block in _blocks(x):
        with double_precision():
            parts = jax.device_get([_evaluate(chunk, block, kernel, method) for chunk in chunks])
        yield chosen, np.concatenate(parts, axis=-2)[..., :count, : len(chosen)]


def term_probabilities(
    kernel: Kernel, terms: Terms, x: NDArray, groups: NDArray
) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Yield some rows' positions, their log-densities, and their probabilities of each term."""
    for chosen, values in evaluate(kernel, "log_predictive", terms[:2], x):
        own = groups[chosen]
        values += terms.log_weights[own if np.ptp(own) else own[:1]].T
        peak = values.max(axis=0)
        np.exp(np.subtract(values, peak, out=values), out=values)
        total = values.sum(axis=0)
        yield chosen, peak + np.log(total), np.divide(values, total, out=values)


def draw_log_densities(run: Run, x: NDArray, groups: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield some rows' positions, and their log-density under each draw's own atoms and weights."""
    draws = thinned(run)
    log_weights = group_log_weights(run, draws)
    # Most components of a draw have no weight to speak of.
    draw, component = np.nonzero((log_weights.max(axis=1) > -14) | (draws.counts.sum(axis=1) > 0))
    atoms = {name: values[draw, component] for name, values in draws.parameters.atoms.items()}
    kernel, starts = (
        run.sampler.kernel.for_data(np.full(x[:1].shape, np.nan)),
        np.unique(draw, return_index=True)[1],
    )
    for chosen, values in evaluate(kernel, "log_density", (atoms,), x):
        values += log_weights[draw, :, component][:, groups[chosen]]
        peak = np.maximum.reduceat(values, starts)
        yield chosen, peak + np.log(np.add.reduceat(np.exp(values - peak[draw]), starts))


@functools.partial(jax.jit, static_argnames="kernel")
def _simulate(key: Array, atoms: Arrays, kernel: Kernel) -> Array:
    return kernel.simulate(key, atoms)


def simulate(run: Run, n_rows: int, group: int, generator: np.random.Generator) -> NDArray:
    draws = run.draws.flat(_DRAWS)
    weights = np.exp(group_log_weights(run, draws)[:, group])
    count = -(-n_rows // _MANY_ROWS)
    chosen = generator.choice(weights.size, (count, _MANY_ROWS), p=weights.ravel() / weights.sum())
    with double_precision():
        blocks = [
            _simulate(
                jax.random.key(seed),
                {k: a[draw, component] for k, a in draws.parameters.atoms.items()},
                run.sampler.kernel,
            )
            for seed, draw, component in zip(
                generator.integers(2**62, size=count), *np.unravel_index(chosen, weights.shape), strict=True
            )
        ]
        return np.concatenate(jax.device_get(blocks))[:n_rows]
