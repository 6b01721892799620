"""Quantiles of mixtures of Student's t distributions."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr, stdtrit

_TOLERANCE = 1e-4  # of the smaller tail's probability
_MOST_STEPS = 200


def student_mixture_quantile(
    weights: NDArray, location: NDArray, scale: NDArray, df: NDArray, level: float
) -> NDArray:
    """One mixture a column. Newton's method on the probit of the distribution function, within a bracket."""
    tolerance, n_rows, target = _TOLERANCE * min(level, 1 - level), weights.shape[1], ndtri(level)
    term, row = np.nonzero(weights > tolerance / len(weights))
    terms = np.stack([part[term, row] for part in (weights, location, scale, df)])
    point = np.bincount(row, terms[0] * (terms[1] + terms[2] * target), n_rows)
    # No term's quantile is further out than that of the heaviest tail.
    reach = np.zeros(n_rows)
    np.maximum.at(
        reach, row, np.abs(terms[1] - point[row]) + terms[2] * (0.1 + abs(stdtrit(terms[3].min(), level)))
    )
    low, high, is_open = point - reach, point + reach, np.ones(n_rows, bool)
    for number in range(_MOST_STEPS):
        weights, location, scale, df = terms
        score = (point[row] - location) / scale
        below = np.bincount(row, weights * stdtr(df, score), n_rows)
        is_open &= np.abs(below - level) > tolerance
        if not is_open.any():
            break
        # The density is only roughly normalised, which changes the steps and not their end.
        height = weights / scale * (1 - 1 / (4 * df)) * (1 + score**2 / df) ** (-(df + 1) / 2)
        low, high = np.where(below < level, point, low), np.where(below < level, high, point)
        with np.errstate(all="ignore"):
            probit = ndtri(below)
            step = point + (target - probit) * np.exp(-(probit**2) / 2) / np.bincount(row, height, n_rows)
        is_safe = (low < step) & (step < high) & (number % 4 < 3)
        point = np.where(is_open, np.where(is_safe, step, (low + high) / 2), point)
        if not (kept := is_open[row]).all():
            terms, row = terms[:, kept], row[kept]
    return point
