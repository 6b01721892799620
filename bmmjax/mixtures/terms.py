"""A mixture's draws as the terms of one large mixture, which is its posterior predictive distribution.

Each cluster of each draw is one term. Its atom is integrated out given its rows.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures.draws import Draws, Run
from bmmjax.mixtures.kernels.base import Arrays, Kernel

_ROWS_A_SIMULATION = 512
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


@functools.partial(jax.jit, static_argnames="kernel")
def _simulate(key: Array, atoms: Arrays, kernel: Kernel) -> Array:
    return kernel.simulate(key, atoms)


def simulate(run: Run, n_rows: int, group: int, generator: np.random.Generator) -> NDArray:
    draws = run.draws.flat(_DRAWS)
    weights = np.exp(group_log_weights(run, draws)[:, group])
    count = -(-n_rows // _ROWS_A_SIMULATION)
    chosen = generator.choice(weights.size, (count, _ROWS_A_SIMULATION), p=weights.ravel() / weights.sum())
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
