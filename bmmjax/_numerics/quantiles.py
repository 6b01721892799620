"""Quantiles of mixtures of Student's t distributions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

_TOLERANCE = 1e-4  # of the smaller tail's probability
_MOST_STEPS = 200
SERIES_ERROR = 0.02


def student_cdf(score: NDArray, df: NDArray, exact: NDArray) -> tuple[NDArray, NDArray]:
    """The distribution function, and roughly the density over that of a standard normal at 0.

    Except where it must be `exact`, it is Hill's (1970) series for the equivalent normal score, which takes
    a fifth of the time of `stdtr`. Its error is below 1e-14 + `SERIES_ERROR` / df⁶.
    """
    decay, shifted = np.log1p(score * score / df), df - 0.5
    y, b = shifted * decay, 48 * shifted * shifted
    correction = y + 3 - (((0.4 * y + 3.3) * y + 24) * y + 85.5) / (0.8 * y * y + 100 + b)
    below = ndtr(np.copysign((1 + correction / b) * np.sqrt(y), score))
    below[exact] = stdtr(df[exact], score[exact])
    return below, (1 - 0.25 / df) * np.exp(-0.5 * y - 0.75 * decay)


class _Mixtures(NamedTuple):
    """The components of one mixture after those of another. Only `counts` has one entry per mixture."""

    weights: NDArray
    location: NDArray
    scale: NDArray
    df: NDArray
    exact: NDArray  # whether the error of the series would matter
    counts: NDArray

    def reduce(self, values: NDArray, combine: np.ufunc = np.add) -> NDArray:
        return combine.reduceat(values, np.cumsum(self.counts) - self.counts)

    def only(self, chosen: NDArray) -> "_Mixtures":
        kept = np.flatnonzero(chosen.repeat(self.counts))
        return _Mixtures._make([*(part.take(kept) for part in self[:-1]), self.counts[chosen]])


def student_mixture_quantiles(
    log_weights: NDArray, location: NDArray, scale: NDArray, df: NDArray, levels: list[float]
) -> NDArray:
    """(levels, mixtures), from arrays of (components, mixtures). The weights need not add up to 1."""
    relative = log_weights - log_weights.max(axis=0)
    negligible = _TOLERANCE * np.min([*levels, *np.subtract(1, levels), 1]) / (4 * len(relative))
    mixture, component = np.nonzero((relative > np.log(negligible)).T)
    kept = component * relative.shape[1] + mixture
    logs, *student = (part.take(kept) for part in (relative, location, scale, df))
    weights = np.exp(logs)
    weights /= np.bincount(mixture, weights)[mixture]
    exact = weights * SERIES_ERROR > negligible * (student[2] ** 2) ** 3
    mixtures = _Mixtures._make([weights, *student, exact, np.bincount(mixture)])
    return np.reshape([_quantile(mixtures, level) for level in levels], (len(levels), relative.shape[1]))


def _quantile(mixtures: _Mixtures, level: float) -> NDArray:
    """Newton's method on the probit of the distribution function, within a bracket."""
    tolerance, target = _TOLERANCE * min(level, 1 - level), ndtri(level)
    weights, location, scale, df, exact, counts = mixtures
    result, rows = np.empty(len(counts)), np.arange(len(counts))
    point = mixtures.reduce(weights * (location + scale * target))
    # No term's quantile is further out than that of the heaviest tail.
    furthest = 0.1 + abs(stdtrit(df.min(), level))
    reach = mixtures.reduce(np.abs(location - point.repeat(counts)) + scale * furthest, np.maximum)
    low, high = point - reach, point + reach
    for number in range(_MOST_STEPS):
        each, density = student_cdf((point.repeat(counts) - location) / scale, df, exact)
        result[rows] = point
        below, height = mixtures.reduce(weights * each), mixtures.reduce(weights * density / scale)
        is_open = np.abs(below - level) > tolerance
        if not is_open.any():
            break
        low, high = np.where(below < level, point, low), np.where(below < level, high, point)
        with np.errstate(all="ignore"):
            probit = ndtri(below)
            step = point + (target - probit) * np.exp(-(probit**2) / 2) / height
        point = np.where((low < step) & (step < high) & (number % 4 < 3), step, (low + high) / 2)
        if not is_open.all():
            weights, location, scale, df, exact, counts = mixtures = mixtures.only(is_open)
            rows, point, low, high = (part[is_open] for part in (rows, point, low, high))
    return result
