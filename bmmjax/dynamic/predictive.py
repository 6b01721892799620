"""What a fitted panel says about any subjects' visits: their likelihood, clusters and missing values.

x is (subjects, times, columns), encoded. Answers average over draws, each a hidden Markov chain.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.shapes import bucket, padded, spans
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision, on_accelerator
from bmmjax._runtime.threads import in_parallel
from bmmjax.dynamic import paths
from bmmjax.dynamic.model import visit_scores
from bmmjax.dynamic.panel import visits_made
from bmmjax.mixtures.kernels.base import Arrays, Kernel

_ENTRIES_AT_ONCE, _ACCELERATOR_FACTOR = 2**20, 32


class Chains(NamedTuple):
    """The first axes are the draw and the time."""

    kernel: Kernel
    atoms: dict[str, NDArray]
    log_weights: NDArray


@functools.partial(jax.jit, static_argnames="kernel", compiler_options=SHORT_LOOP_OPTIONS)
def _smooth(atoms: Arrays, log_weights: Array, x: Array, kernel: Kernel) -> tuple[Array, Array]:
    """`atoms` are (times, draws × K, ...), since the gaps in a visit are integrated out for all at once."""

    def score(time: tuple[Arrays, Array]) -> Array:
        scores = visit_scores(kernel, *time, jnp.zeros((kernel.width, 1)))
        return scores.reshape(len(log_weights), -1, len(x))

    scores = lax.map(score, (atoms, jnp.moveaxis(x, 0, -1)))

    def of_draw(draw: Array) -> tuple[Array, Array]:
        own, times = log_weights[draw], jnp.arange(len(scores))
        filtered, log_likelihood = paths.forward(own, lambda time: scores[time, draw], times, len(x))
        return log_likelihood, paths.smooth(own, filtered)

    return lax.map(of_draw, jnp.arange(len(log_weights)))


def follow(chains: Chains, x: NDArray, answer: Callable[[NDArray, NDArray, NDArray], NDArray]) -> NDArray:
    """`answer` for some subjects at a time, joined along the first axis.

    It gets their visits, their log-likelihood in each draw, and their smoothed label probabilities as
    (draws, times, K, subjects).
    """
    entries = _ENTRIES_AT_ONCE * (_ACCELERATOR_FACTOR if on_accelerator() else 1)
    most = bucket(entries // chains.log_weights[:, :, 0].size, 16)
    size = min(most, 16 if len(x) <= 16 else bucket(len(x), 256))
    kernel, n_times = chains.kernel.for_data(visits_made(x)), x.shape[1]
    atoms = {name: a.swapaxes(0, 1).reshape(n_times, -1, *a.shape[3:]) for name, a in chains.atoms.items()}
    with double_precision():
        parameters = jax.device_put((atoms, chains.log_weights))

    def of_span(some: slice) -> NDArray:
        results = jax.device_get(_smooth(*parameters, padded(x[some], size), kernel))
        return answer(x[some], *(result[..., : len(x[some])] for result in results))

    return np.concatenate(in_parallel(of_span, spans(len(x), size)))


def average(probabilities: NDArray, values: NDArray) -> NDArray:
    """(subjects, columns), from one time's (draws, K, subjects) and (draws, K, columns)."""
    return (values.swapaxes(1, 2) @ probabilities).mean(axis=0).T


def _atoms(chains: Chains, name: str) -> NDArray | None:
    """The kernel's atoms of that name, or those of its part that has them, with the time first."""
    found = [a for key, a in chains.atoms.items() if key.rpartition("/")[2] == name]
    return found[0].swapaxes(0, 1) if found else None


def _expected_numbers(mean: NDArray, root: NDArray | None, x: NDArray, probabilities: NDArray) -> NDArray:
    """Each cluster regresses the missing numbers on the others. That is linear, with heavy tails too."""
    gaps = np.isnan(x)
    filled = np.where(gaps, average(probabilities, mean), x)
    if root is None:
        return filled
    for gap in np.unique(gaps[gaps.any(axis=1) & ~gaps.all(axis=1)], axis=0):
        rows, own = np.flatnonzero((gaps == gap).all(axis=1)), root[..., gap].swapaxes(-1, -2) @ root
        slopes = -np.linalg.solve(own[..., gap], own[..., ~gap])
        expected = mean[..., gap, None] + slopes @ (x[rows][:, ~gap].T - mean[..., ~gap, None])
        filled[np.ix_(rows, gap)] = np.einsum("dkmr,dkr->rm", expected, probabilities[..., rows]) / len(mean)
    return filled


def fill(chains: Chains, x: NDArray, levels: list[int]) -> NDArray:
    """x with each missing number at its posterior mean, and each missing category at its most probable."""
    means, roots, logs = (_atoms(chains, name) for name in ("mean", "root", "log_probability"))

    def fill_some(subjects: NDArray, _: NDArray, probabilities: NDArray) -> NDArray:
        subjects = subjects.copy()
        for t, visits in enumerate(subjects.swapaxes(0, 1)):
            numbers, codes = np.split(visits, [x.shape[2] - len(levels)], axis=1)
            if means is not None:
                root = None if roots is None else roots[t]
                numbers[:] = _expected_numbers(means[t], root, numbers, probabilities[:, t])
            if logs is not None:
                columns = np.split(average(probabilities[:, t], np.exp(logs[t])), np.cumsum(levels)[:-1], 1)
                np.copyto(codes, np.transpose([own.argmax(axis=1) for own in columns]), where=np.isnan(codes))
        return subjects

    filled, has_gaps = x.copy(), np.isnan(x).any(axis=(1, 2))
    if has_gaps.any():
        filled[has_gaps] = follow(chains, x[has_gaps], fill_some)
    return filled
