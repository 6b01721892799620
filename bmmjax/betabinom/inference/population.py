"""The distribution of rates in the population, with the uncertainty of its parameters. NumPy only.

Averaged over posterior draws, a mixture of K Betas is a mixture of thousands. Those that are nearly
the same are merged here, so that a well-determined fit costs little more than its K components.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import logit

from bmmjax.betabinom.results import Components


class Population(NamedTuple):
    """A mixture of Betas, each of which belongs to one component of the fit."""

    component: NDArray
    weights: NDArray
    alpha: NDArray
    beta: NDArray


def with_strangers(population: Population, n_observations: float) -> Population:
    """Add a small chance that a rate is unlike any that were seen, and could be anything.

    Draws cannot reach the far tail of the population. Without this, a row out there would be pulled
    toward the nearest of them, with a narrow interval.
    """
    chance = 0.01 / (n_observations + 1)
    known = population._replace(weights=population.weights * (1 - chance))
    return Population(*(np.append(part, new) for part, new in zip(known, (0, chance, 0.5, 0.5), strict=True)))


def match_labels(draws: Components, reference: Components, depth: float) -> Components:
    """Reorder each draw's components so that they overlap those of `reference`, a single row, the most."""

    def variance(components: Components) -> NDArray:
        return (
            components.mean * (1 - components.mean) * (components.overdispersion + 1 / depth) + 0.1 / depth**2
        )

    fitted, drawn = variance(reference)[:, :, None], variance(draws)[:, None]
    gap = reference.mean[:, :, None] - draws.mean[:, None]
    # The Bhattacharyya coefficient of two weighted normals, with a heavier tail so that it is never 0.
    scale = np.sqrt(
        reference.weights[:, :, None] * draws.weights[:, None] * np.sqrt(fitted * drawn) / (fitted + drawn)
    )
    overlap = scale / (1 + gap**2 / (4 * (fitted + drawn)))
    order = np.array([linear_sum_assignment(matrix, maximize=True)[1] for matrix in overlap])
    return Components(*(np.take_along_axis(part, order, 1) for part in draws))


def _merge(weights: NDArray, alpha: NDArray, beta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Merge the draws of one component in bins of mean and variance, keeping each bin's two moments."""
    size = alpha + beta
    mean, rest = alpha / size, beta / size
    variance = mean * rest / (1 + size)
    # A variance far below the uncertainty of the mean makes no difference.
    floor = np.var(mean)
    relative = (variance + 0.1 * floor) / (mean * rest)
    variance_bin = np.floor(np.log(relative) / 0.4)
    centre = np.median(mean)
    width = np.minimum(0.5, np.sqrt(np.exp(0.4 * variance_bin) / (centre * (1 - centre))))
    mean_bin = np.round((np.log(alpha / beta) - logit(centre)) / width)
    _, group = np.unique(variance_bin + 1j * mean_bin, return_inverse=True)

    total = np.bincount(group, weights)
    merged_mean, merged_rest = (np.bincount(group, weights * x) / total for x in (mean, rest))
    merged = np.bincount(group, weights * (variance + (mean - merged_mean[group]) ** 2)) / total
    merged_size = np.maximum(merged_mean * merged_rest / np.maximum(merged, 1e-3 * floor) - 1, 1e-8)
    return total, merged_mean * merged_size, merged_rest * merged_size


def average(draws: Components, labels: NDArray) -> Population:
    """The average of `draws`, whose columns are the components `labels` of the fit."""
    merged = [_merge(*(part[:, k] for part in draws)) for k in range(len(labels))]
    weights, alpha, beta = (np.concatenate(parts) for parts in zip(*merged, strict=True))
    return Population(
        np.repeat(labels, [len(part[0]) for part in merged]), weights / weights.sum(), alpha, beta
    )
