"""What a fitted panel says about any subjects' visits: their likelihood, clusters and missing values.

x is (subjects, times, columns), encoded. Answers average over draws, each a hidden Markov chain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from bmmjax.dynamic import paths
from bmmjax.mixtures.kernels.base import Kernel
from bmmjax.numerics.runtime import double_precision
from bmmjax.runs.predictive import evaluate

_ENTRIES_AT_ONCE = 2**24


class Chains(NamedTuple):
    """The first axes are the draw and the time."""

    kernel: Kernel
    atoms: dict[str, NDArray]
    log_weights: NDArray


@jax.jit
def _filter_and_smooth(log_weights: Array, scores: Array) -> tuple[Array, Array]:
    def of_draw(draw: tuple[Array, Array]) -> tuple[Array, Array]:
        filtered, log_likelihood = paths.forward(draw[0], lambda own: own, draw[1], scores.shape[-1])
        return log_likelihood, paths.smooth(draw[0], filtered)

    return jax.lax.map(of_draw, (log_weights, scores))


def _scores(chains: Chains, x: NDArray, size: int) -> NDArray:
    """(draws, times, K, size), with 0 for missed visits and for padding."""
    n_draws, n_times, _, k = chains.log_weights.shape
    kernel, scores = (
        chains.kernel.for_data(np.full((1, x.shape[2]), np.nan)),
        np.zeros((n_times, n_draws, k, size)),
    )
    for t, own in enumerate(scores):
        if len(seen := np.flatnonzero(~np.isnan(x[:, t]).all(axis=1))):
            atoms = {name: a[:, t].reshape(n_draws * k, *a.shape[3:]) for name, a in chains.atoms.items()}
            for chosen, values in evaluate(kernel, "log_density", (atoms,), x[seen, t]):
                own[..., seen[chosen]] = values.reshape(n_draws, k, -1)
    return scores.swapaxes(0, 1)


def follow(chains: Chains, x: NDArray) -> Iterator[tuple[slice, NDArray, NDArray]]:
    """Yield some subjects, their log-likelihood in each draw, and their smoothed label probabilities.

    Those are (draws, times, K, subjects).
    """
    most = max(_ENTRIES_AT_ONCE // chains.log_weights[:, :, 0].size, 8)
    size = min(1 << most.bit_length() - 1, 16 if len(x) <= 16 else 512)
    for first in range(0, len(x), size):
        some = slice(first, first + size)
        with double_precision():
            results = jax.device_get(_filter_and_smooth(chains.log_weights, _scores(chains, x[some], size)))
        yield some, results[0][..., : len(x[some])], results[1][..., : len(x[some])]


def _atom(chains: Chains, name: str, time: int) -> NDArray | None:
    """The kernel's atoms of that name, or those of its part that has them, as (draws × K, ...)."""
    found = [a[:, time] for key, a in chains.atoms.items() if key.rpartition("/")[2] == name]
    return found[0].reshape(-1, *found[0].shape[2:]) if found else None


def _expected_numbers(mean: NDArray, root: NDArray | None, x: NDArray, weights: NDArray) -> NDArray:
    """Each cluster regresses the missing numbers on the others. That is linear, with heavy tails too."""
    gaps = np.isnan(x)
    filled = np.where(gaps, weights @ mean, x)
    if root is None:
        return filled
    precision = root.swapaxes(1, 2) @ root
    for gap in np.unique(gaps[gaps.any(axis=1) & ~gaps.all(axis=1)], axis=0):
        rows, own = np.flatnonzero((gaps == gap).all(axis=1)), precision[:, gap]
        slopes = -np.linalg.solve(own[..., gap], own[..., ~gap])
        intercepts = mean[:, gap] - np.einsum("amo,ao->am", slopes, mean[:, ~gap])
        tilt = np.einsum("rmo,ro->rm", np.tensordot(weights[rows], slopes, 1), x[rows][:, ~gap])
        filled[np.ix_(rows, gap)] = weights[rows] @ intercepts + tilt
    return filled


def fill(chains: Chains, x: NDArray, levels: list[int]) -> NDArray:
    """x with each missing number at its posterior mean, and each missing category at its most probable."""
    filled, n_numbers = x.copy(), x.shape[2] - len(levels)
    for some, _, probabilities in follow(chains, x):
        for t, visits in enumerate(filled[some].swapaxes(0, 1)):
            weights = probabilities[:, t].reshape(-1, len(visits)).T / len(probabilities)
            numbers, codes = visits[:, :n_numbers], visits[:, n_numbers:]
            if (mean := _atom(chains, "mean", t)) is not None:
                numbers[:] = _expected_numbers(mean, _atom(chains, "root", t), numbers, weights)
            if (logs := _atom(chains, "log_probability", t)) is not None:
                columns = np.split(weights @ np.exp(logs), np.cumsum(levels)[:-1], axis=1)
                np.copyto(codes, np.transpose([own.argmax(axis=1) for own in columns]), where=np.isnan(codes))
    return filled
