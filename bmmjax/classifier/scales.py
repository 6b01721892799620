"""Monotone changes of scale for the numeric columns. All classes share them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

_KNOTS = 1024
_LINEAR_REACH = 8.0


def compress(scores: NDArray) -> tuple[NDArray, NDArray]:
    """Standard scores that grow as a logarithm beyond ±8, and the logarithm of the slope."""
    excess = np.log(np.fmax(np.abs(scores) / _LINEAR_REACH, 1))
    return np.clip(scores, -_LINEAR_REACH, _LINEAR_REACH) * (1 + excess), -excess


def expand(values: NDArray) -> NDArray:
    """The inverse of `compress`."""
    excess = np.clip(np.abs(values) / _LINEAR_REACH - 1, 0, 230)
    return np.clip(values, -_LINEAR_REACH, _LINEAR_REACH) * np.exp(excess)


class Ranks(NamedTuple):
    """The ranks and normal scores of each numeric column at its knots, which are some of its values.

    Other values are interpolated, and those beyond the ends get the ends' numbers. A value whose ties fill
    the ranks from a to b has their middle as its rank. Its normal score and its variance are the mean and
    the variance of a standard normal between the quantiles a and b.
    """

    starts: NDArray  # of each column's knots, and the end of the last
    values: NDArray
    ranks: NDArray
    scores: NDArray
    variances: NDArray

    def _look_up(self, table: NDArray, x: NDArray) -> NDArray:
        result = x.copy()
        for column, knots in enumerate(map(slice, self.starts[:-1], self.starts[1:])):
            result[:, column] = np.interp(x[:, column], self.values[knots], table[knots])
        return result

    def ranks_and_scores(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """Two copies of x with its numeric columns replaced. Categories keep their codes."""
        return self._look_up(self.ranks, x), self._look_up(self.scores, x)

    def score_variances(self, x: NDArray) -> NDArray:
        return self._look_up(self.variances, x)


def _knots(column: NDArray) -> NDArray:
    """The values, ranks, scores and variances of one column, as four rows."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    ends, total = np.cumsum(counts), counts.sum()
    if len(values) > _KNOTS:
        kept = np.unique(np.searchsorted(ends, np.linspace(1, total, _KNOTS)))
        values, counts, ends = values[kept], counts[kept], ends[kept]
    bounds = ndtri((np.stack([ends - counts, ends]) + 0.5) / (total + 1))
    height = np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi) * (total + 1) / counts
    mean = height[0] - height[1]
    variance = 1 + bounds[0] * height[0] - bounds[1] * height[1] - mean**2
    return np.stack([values, (ends - counts / 2) / total, mean, np.maximum(variance, 0)])


def learn_ranks(numbers: NDArray) -> Ranks:
    knots = [np.empty((4, 0)), *map(_knots, numbers.T)]
    return Ranks(np.cumsum([table.shape[1] for table in knots]), *np.concatenate(knots, axis=1))
