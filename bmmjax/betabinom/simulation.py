"""Random counts from fitted mixtures. NumPy only."""

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.cells import Cells
from bmmjax.betabinom.results import Components


def draw_counts(generator: np.random.Generator, n: NDArray, alpha: NDArray, beta: NDArray) -> NDArray:
    return generator.binomial(n, generator.beta(alpha, beta))


def draw_non_zeros(
    generator: np.random.Generator, design: Cells, mixtures: Components
) -> tuple[NDArray, NDArray]:
    """Give each observation of `design` new successes from its series' mixture.

    Returns the cell and the successes of the observations that have any. Where successes are rare,
    the cost follows their number and not that of the observations.
    """
    series = design.series
    counts = np.rint(design.count).astype(np.int64)
    members = (
        counts[:, None]
        if mixtures.weights.shape[1] == 1
        else generator.multinomial(counts, mixtures.weights[series])
    )
    expected = design.trials[:, None] * mixtures.mean[series]
    # Thinning: with probability nμ propose h from the size-biased law h p(h) / nμ, and keep it with
    # probability 1/h. That law is 1 plus a beta-binomial of n − 1 trials with α + 1.
    candidates = generator.binomial(members, np.minimum(expected, 1))
    cell, component = (np.repeat(index, candidates[candidates > 0]) for index in np.nonzero(candidates))
    bias = expected[cell, component] < 1
    alpha, beta = (part[series[cell], component] for part in mixtures[1:])
    h = bias + draw_counts(generator, design.trials[cell].astype(np.int64) - bias, alpha + bias, beta)
    keep = np.where(bias, generator.random(len(h)) * h < 1, h > 0)
    return cell[keep], h[keep]
