"""An increasing map from a column's values to scores on which a component is roughly normal. NumPy.

A rounded value stands for the interval of values that round to it. A floor or a ceiling that many rows share
stands for all scores beyond it, so the map is steep within its interval.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEVELS = (np.arange(16) + 0.5) / 16
"""The points of an interval, from 0 to 1, over which it is integrated."""


def _interpolate(points: NDArray, knots: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    """A piecewise linear function and its slope. Its first and last pieces go on for ever."""
    piece = np.clip(np.searchsorted(knots, points, "right") - 1, 0, len(knots) - 2)
    slope = (np.diff(values) / np.diff(knots))[piece]
    return values[piece] + slope * (points - knots[piece]), slope


class Support(NamedTuple):
    """The values that a column can take, in the user's units."""

    width: float  # of the interval that a value stands for; 0 if values hardly ever tie
    limits: NDArray  # the floor and the ceiling, if many rows share them
    spike: float  # a value that many rows share and that stands apart from the rest, or NaN
    shared_width: float  # of the interval that a limit or the spike stands for
    step: float  # the spacing of the grid that the values lie on, or 0
    bounds: NDArray  # the least and the greatest value that is simulated
    choices: NDArray  # all values of an ordinal column; otherwise empty

    def is_at(self, x: NDArray, shared: float) -> NDArray:
        return np.abs(x - shared) < self.shared_width / 2

    def nearest(self, x: NDArray) -> NDArray:
        if len(self.choices):
            return self.choices[np.searchsorted((self.choices[1:] + self.choices[:-1]) / 2, x)]
        x = np.clip(x, *self.bounds)
        for limit in self.limits:
            x[self.is_at(x, limit)] = limit
        if not self.step:
            return x
        # Rounding to decimals again gives the very numbers that a file would.
        return np.round(self.bounds[0] + np.round((x - self.bounds[0]) / self.step) * self.step, 10)


class Warp(NamedTuple):
    support: Support
    knots: NDArray
    scores: NDArray  # at the knots

    def at(self, x: NDArray, level: NDArray | float) -> tuple[NDArray, NDArray]:
        """The score at `level` of each value's interval, and the log-Jacobian. The spike has no score.

        Where values are not rounded, a limit or the spike has a probability, and not a density.
        """
        support = self.support
        is_spike, width = support.is_at(x, support.spike), np.full(x.shape, support.width)
        log_measure = -np.log(support.width or 1) * is_spike
        for limit in () if support.width else support.limits:
            is_limit = support.is_at(x, limit)
            x, width[is_limit] = np.where(is_limit, limit, x), support.shared_width
            log_measure[is_limit] = np.log(support.shared_width)
        score, slope = _interpolate(x + width * (level - 0.5), self.knots, self.scores)
        is_absent = np.isnan(x) | is_spike
        return np.where(is_absent, np.nan, score), log_measure + np.where(is_absent, 0, np.log(slope))

    def moments(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The mean and the variance of the score over each value's interval."""
        mean, variance = self.at(x, 0.5)[0], np.zeros(len(x))
        is_interval = np.full(len(x), self.support.width > 0)
        for limit in self.support.limits:
            is_interval |= self.support.is_at(x, limit)
        distinct, position = np.unique(x[is_interval], return_inverse=True)
        scores = self.at(np.tile(distinct, (len(LEVELS), 1)), LEVELS[:, None])[0]
        mean[is_interval], variance[is_interval] = scores.mean(axis=0)[position], scores.var(axis=0)[position]
        return mean, np.nan_to_num(variance)

    def inverse(self, scores: NDArray) -> NDArray:
        return self.support.nearest(_interpolate(scores, self.scores, self.knots)[0])
