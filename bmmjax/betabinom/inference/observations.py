"""What a population of rates says about single observations."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bmmjax._numerics.shapes import map_blocks
from bmmjax.betabinom.inference import tails
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.pmf import log_joint, log_pmfs

_BLOCK = 1 << 16  # observations times Betas

Answer = Callable[[Population, NDArray, NDArray], NDArray]


def for_each(answer: Answer, population: Population, h: NDArray, n: NDArray) -> NDArray:
    """Apply `answer` to each distinct observation, in blocks that bound the memory."""
    distinct, position = np.unique(h + 1j * n, return_inverse=True)
    h, n, size = distinct.real, distinct.imag, min(len(distinct), _BLOCK // len(population.weights) + 1)
    return map_blocks(lambda rows: answer(population, h[rows], n[rows]), len(h), size)[position]


def log_probability(population: Population, h: NDArray, n: NDArray) -> NDArray:
    return logsumexp(log_joint(h, n, *population[1:]), axis=1)


def _posterior(population: Population, h: NDArray, n: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each observation's rate, as a mixture of Betas."""
    weights = softmax(log_joint(h, n, *population[1:]), axis=1)
    return weights, population.alpha + h[:, None], population.beta + (n - h)[:, None]


def component_probabilities(population: Population, h: NDArray, n: NDArray, n_components: int) -> NDArray:
    return _posterior(population, h, n)[0] @ np.eye(n_components)[population.component]


def rate_interval(population: Population, h: NDArray, n: NDArray, level: float) -> NDArray:
    """Columns: the posterior mean, and the ends of the equal-tailed interval."""
    weights, alpha, beta = _posterior(population, h, n)
    ends = [tails.beta_mixture_quantile(weights, alpha, beta, (1 + side * level) / 2) for side in (-1, 1)]
    return np.column_stack([(weights * alpha / (alpha + beta)).sum(axis=1), *ends])


def rate_above(population: Population, h: NDArray, n: NDArray, threshold: float) -> NDArray:
    return tails.beta_mixture_above(*_posterior(population, h, n), threshold)


def count_probabilities(population: Population, h: NDArray, n: NDArray) -> NDArray:
    """Columns: P(H < h), P(H = h) and P(H > h) for a new observation of n trials."""
    arguments = h[:, None], n[:, None], population.alpha, population.beta
    equal = np.exp(log_pmfs(*arguments))
    below, above = tails.beta_binomial_tails(*arguments, equal)
    return (np.stack([below, equal, above], axis=1) * population.weights).sum(axis=2)
