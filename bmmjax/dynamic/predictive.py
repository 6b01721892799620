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

from bmmjax._numerics.shapes import bucket, map_blocks
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision, on_accelerator
from bmmjax.dynamic import paths
from bmmjax.dynamic.model import visit_scores
from bmmjax.dynamic.panel import visits_made
from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.kernels.categorical import Categorical
from bmmjax.mixtures.kernels.product import Product

_ENTRIES_AT_ONCE, _ACCELERATOR_FACTOR = 2**20, 32


class HiddenMarkovDraws(NamedTuple):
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
        weights, times = log_weights[draw], jnp.arange(len(scores))
        filtered, log_likelihood = paths.forward(weights, lambda time: scores[time, draw], times, len(x))
        return log_likelihood, paths.smooth(weights, filtered)

    return lax.map(of_draw, jnp.arange(len(log_weights)))


def follow(
    draws: HiddenMarkovDraws, x: NDArray, answer: Callable[[NDArray, NDArray, NDArray], NDArray]
) -> NDArray:
    """`answer` for some subjects at a time, joined along the first axis.

    It gets their visits, their log-likelihood in each draw, and their smoothed label probabilities as
    (draws, times, K, subjects).
    """
    entries = _ENTRIES_AT_ONCE * (_ACCELERATOR_FACTOR if on_accelerator() else 1)
    most = bucket(entries // draws.log_weights[:, :, 0].size, 16)
    size = min(most, 16 if len(x) <= 16 else bucket(len(x), 256))
    kernel, n_times = draws.kernel.for_data(visits_made(x)), x.shape[1]
    atoms = {name: a.swapaxes(0, 1).reshape(n_times, -1, *a.shape[3:]) for name, a in draws.atoms.items()}
    with double_precision():
        parameters = jax.device_put((atoms, draws.log_weights))

    def of_subjects(subjects: NDArray) -> NDArray:
        results = jax.device_get(_smooth(*parameters, x[subjects], kernel))
        count = np.ptp(subjects) + 1  # the others are repeats, which fill the block
        return answer(x[subjects[:count]], *(result[..., :count] for result in results))

    return map_blocks(of_subjects, len(x), size)


def average(probabilities: NDArray, values: NDArray) -> NDArray:
    """(subjects, columns), from one time's (draws, K, subjects) and (draws, K, columns)."""
    return (values.swapaxes(1, 2) @ probabilities).mean(axis=0).T


def _expected_numbers(mean: NDArray, root: NDArray | None, x: NDArray, probabilities: NDArray) -> NDArray:
    """Each cluster regresses the missing numbers on the others. That is linear, with heavy tails too."""
    gaps = np.isnan(x)
    filled = np.where(gaps, average(probabilities, mean), x)
    if root is None:
        return filled
    for gap in np.unique(gaps[gaps.any(axis=1) & ~gaps.all(axis=1)], axis=0):
        rows, precision = np.flatnonzero((gaps == gap).all(axis=1)), root[..., gap].swapaxes(-1, -2) @ root
        slopes = -np.linalg.solve(precision[..., gap], precision[..., ~gap])
        expected = mean[..., gap, None] + slopes @ (x[rows][:, ~gap].T - mean[..., ~gap, None])
        filled[np.ix_(rows, gap)] = np.einsum("dkmr,dkr->rm", expected, probabilities[..., rows]) / len(mean)
    return filled


def _fill_visits(kernel: Kernel, atoms: dict[str, NDArray], x: NDArray, probabilities: NDArray) -> NDArray:
    """One time's (subjects, columns), from its atoms and its (draws, K, subjects) label probabilities."""
    if isinstance(kernel, Product):
        columns = np.split(x, np.cumsum([part.width for part in kernel.parts])[:-1], axis=1)
        parts = enumerate(zip(kernel.parts, columns, strict=True))
        return np.hstack(
            [_fill_visits(part, kernel.share(i, atoms), y, probabilities) for i, (part, y) in parts]
        )
    if isinstance(kernel, Categorical):
        shares = average(probabilities, np.exp(atoms["log_probability"]))
        modes = [column.argmax(axis=1) for column in np.split(shares, np.cumsum(kernel.levels)[:-1], 1)]
        return np.where(np.isnan(x), np.transpose(modes), x)
    if "mean" not in atoms:
        raise ValueError(
            f"impute needs atoms with a 'mean' for each column, which {type(kernel).__name__} lacks."
        )
    return _expected_numbers(atoms["mean"], atoms.get("root"), x, probabilities)


def fill(draws: HiddenMarkovDraws, x: NDArray) -> NDArray:
    """x with each missing number at its posterior mean, and each missing category at its most probable."""
    atoms = [{name: a[:, t] for name, a in draws.atoms.items()} for t in range(x.shape[1])]

    def fill_some(subjects: NDArray, _: NDArray, probabilities: NDArray) -> NDArray:
        times = zip(atoms, subjects.swapaxes(0, 1), probabilities.swapaxes(0, 1), strict=True)
        return np.stack([_fill_visits(draws.kernel, *time) for time in times], axis=1)

    filled, has_gaps = x.copy(), np.isnan(x).any(axis=(1, 2))
    if has_gaps.any():
        filled[has_gaps] = follow(draws, x[has_gaps], fill_some)
    return filled
