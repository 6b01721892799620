"""The distribution of rates in the population, with the uncertainty of its parameters. NumPy only.

Averaged over posterior draws, a mixture of K Betas is a mixture of thousands. Those that are nearly
the same are merged here, so that a well-determined fit costs little more than its K components.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import logit

from bmmjax.betabinom.inference.tails import beta_mixture_moments
from bmmjax.betabinom.results import Components


class Population(NamedTuple):
    """A mixture of Betas, each of which belongs to one component of the fit.

    The Betas are the last axis. An axis before it gives each of several rows a separate mixture.
    """

    component: NDArray
    weights: NDArray
    alpha: NDArray
    beta: NDArray

    def of_rows(self, rows: NDArray) -> "Population":
        return Population(self.component, self.weights[rows], self.alpha[rows], self.beta[rows])

    def moments(self) -> tuple[NDArray, NDArray]:
        """The mean and the variance of the rate."""
        return beta_mixture_moments(*self[1:])


class ParameterDraws(NamedTuple):
    """Weighted draws of a mixture. Its parameters have the shape (rows, draws, K), or 1 in place of rows."""

    probability: NDArray
    log_weights: NDArray
    alpha: NDArray
    beta: NDArray
    bins: NDArray  # (draws, K): Betas in one bin are so alike that they may be merged


def stranger_chance(n_observations: float) -> float:
    """The chance that a new row's rate is unlike any that were seen, and has Jeffreys' prior.

    Draws cannot reach the far tail of the population. Without this, a row out there would be pulled
    toward the nearest of them, with a narrow interval.
    """
    return 0.01 / (n_observations + 1)


def for_new_rows(population: Population, n_observations: float) -> ParameterDraws:
    """An average over draws as a single draw, with a Beta for strangers."""
    chance = stranger_chance(n_observations)
    weights, alpha, beta = population.weights * (1 - chance), population.alpha, population.beta
    parts = np.log(np.append(weights, chance)), np.append(alpha, 0.5), np.append(beta, 0.5)
    return ParameterDraws(np.ones(1), *(x[None, None] for x in parts), np.arange(len(weights) + 1)[None])  # type: ignore[call-arg]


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


def _bins(alpha: NDArray, beta: NDArray) -> NDArray:
    """Number the draws of one component by bins of mean and variance."""
    mean, rest = alpha / (alpha + beta), beta / (alpha + beta)
    # A variance far below the uncertainty of the mean makes no difference.
    relative = (mean * rest / (1 + alpha + beta) + 0.1 * np.var(mean)) / (mean * rest)
    variance_bin = np.floor(np.log(relative) / 0.4)
    centre = np.median(mean)
    width = np.minimum(0.5, np.sqrt(np.exp(0.4 * variance_bin) / (centre * (1 - centre))))
    mean_bin = np.round((np.log(alpha / beta) - logit(centre)) / width)
    return np.unique(variance_bin + 1j * mean_bin, return_inverse=True)[1]


def in_bins(draws: Components) -> ParameterDraws:
    bins = np.column_stack(
        [_bins(alpha, beta) for alpha, beta in zip(draws.alpha.T, draws.beta.T, strict=True)]
    )
    parts = np.log(draws.weights + 1e-300)[None], draws.alpha[None], draws.beta[None]
    return ParameterDraws(
        np.full(len(bins), 1 / len(bins)), *parts, bins + len(bins) * np.arange(bins.shape[1])
    )


def _merge(weights: NDArray, alpha: NDArray, beta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Merge the draws of one component, keeping each bin's two moments."""
    size, group = alpha + beta, _bins(alpha, beta)
    mean, rest = alpha / size, beta / size
    variance, floor = mean * rest / (1 + size), np.var(mean)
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
