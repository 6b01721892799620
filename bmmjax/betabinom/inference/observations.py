"""What a population of rates says about single observations."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri, softmax

from bmmjax._numerics.shapes import map_blocks
from bmmjax.betabinom.inference import tails
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.pmf import log_joint, log_pmfs

_BLOCK = 1 << 16  # observations times Betas

Answer = Callable[[Population, NDArray, NDArray], NDArray]


def for_distinct(work: Callable[[NDArray], NDArray], keys: list[NDArray], n_betas: int) -> NDArray:
    """Give `work` blocks of row numbers, once for each distinct set of `keys`. Every row gets its result."""
    position = np.zeros(len(keys[0]), int)
    for key in keys:
        codes = pd.factorize(key)[0]
        position = pd.factorize(position * (codes.max() + 1) + codes)[0]
    distinct = np.empty(position.max() + 1, int)
    distinct[position] = np.arange(len(position))
    size = min(len(distinct), _BLOCK // n_betas + 1)
    return map_blocks(lambda rows: work(distinct[rows]), len(distinct), size)[position]


def for_each(answer: Answer, population: Population, h: NDArray, n: NDArray) -> NDArray:
    """Apply `answer` to each distinct observation, in blocks that bound the memory."""
    return for_distinct(lambda rows: answer(population, h[rows], n[rows]), [h, n], len(population.weights))


def log_probability(population: Population, h: NDArray, n: NDArray) -> NDArray:
    return logsumexp(log_joint(h, n, *population[1:]), axis=1)


def mean_score(log_probabilities: NDArray, weight: NDArray | None) -> float:
    if weight is not None and not weight.any():
        raise ValueError("sample_weight is 0 in every row. Give some row a weight.")
    return float(np.average(log_probabilities, weights=weight))


def component_probabilities(population: Population, h: NDArray, n: NDArray, n_components: int) -> NDArray:
    return softmax(log_joint(h, n, *population[1:]), axis=1) @ np.eye(n_components)[population.component]


def count_probabilities(population: Population, h: NDArray, n: NDArray) -> NDArray:
    """Columns: P(H < h), P(H = h) and P(H > h) for a new observation of n trials."""
    arguments = h[:, None], n[:, None], population.alpha, population.beta
    equal = np.exp(log_pmfs(*arguments))
    below, above = tails.beta_binomial_tails(*arguments, equal)
    return (np.stack([below, equal, above]) * population.weights).sum(axis=2).T


def count_probabilities_in_blocks(population: Population, h: NDArray, n: NDArray) -> NDArray:
    """`count_probabilities` where each row has a different population."""

    def of_block(rows: NDArray) -> NDArray:
        return count_probabilities(population.of_rows(rows), h[rows], n[rows])

    return map_blocks(of_block, len(h), min(len(h), _BLOCK // population.weights.shape[1]))


def quantile_residuals(probabilities: NDArray, seed: int) -> NDArray:
    """From `count_probabilities`. The random stream is not that of `sample`, whose counts these may be."""
    below, equal, above = probabilities.T
    share = np.random.default_rng([seed, 1]).random(len(equal))
    lower, upper = below + share * equal, above + (1 - share) * equal
    return np.where(lower < upper, 1, -1) * ndtri(np.maximum(np.minimum(lower, upper), 1e-300))
