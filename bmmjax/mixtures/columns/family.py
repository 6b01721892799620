"""The warps that one column may have. NumPy.

They are the non-negative combinations of a line and of shifted logarithms that are anchored at the column's
two ends. Those can undo skew and stretch a bounded column, but cannot pinch out a gap between groups. Two
more functions say how far a floor and a ceiling reach. An ordinal column gets its normal scores instead.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bmmjax.mixtures.columns.support import support_of
from bmmjax.mixtures.columns.warps import LEVELS, Support, Warp

_BEND_QUANTILES = [0.01, 0.1, 0.5, 0.99]
N_SMOOTH = 1 + 2 * len(_BEND_QUANTILES)
N_FUNCTIONS = N_SMOOTH + 2
_KNOTS, _ROWS_KEPT = 400, 20_000
_PIECES = 3 * len(LEVELS)  # of an interval, so that each level lies in the middle of one
_UNSEEN_ROWS = 0.2  # the probability beyond the end of a column, in rows


class WarpFamily(NamedTuple):
    support: Support
    bulk: NDArray  # sorted values, without the spike and without gross outliers

    @classmethod
    def of(cls, column: NDArray, is_ordinal: bool = False) -> Self:
        support = support_of(column, is_ordinal)
        x = np.sort(column[~np.isnan(column) & ~support.is_at(column, support.spike)])
        if len(support.choices):
            return cls(support, x)
        is_limit = np.isin(x, support.limits)
        low, high = np.quantile(x[~is_limit], [0.05, 0.95])
        x = x[is_limit | (np.abs(x - np.clip(x, low, high)) <= (3 * (high - low) or np.inf))]
        return cls(support, x[np.linspace(0, len(x) - 1, min(len(x), _ROWS_KEPT)).round().astype(int)])

    def covers(self, x: NDArray) -> NDArray:
        return (x >= self.bulk[0]) & (x <= self.bulk[-1]) & ~self.support.is_at(x, self.support.spike)

    def _smooth(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The line and the logarithms, and their slopes, along a last axis. Each rises by 1 over the bulk."""
        inner, (low, high) = self.bulk[~np.isin(self.bulk, self.support.limits)], self.bulk[[0, -1]]
        levels = np.maximum(_BEND_QUANTILES, min(3 / len(inner), 0.5))
        scales = np.r_[np.quantile(inner - low, levels), np.quantile(high - inner, levels)]
        scales = np.maximum(scales, max(self.support.width / 2, 1e-9 * (high - low)))
        offsets, rise = x[:, None] - np.repeat([low, high], len(levels)), np.log1p((high - low) / scales)
        values = np.c_[(x - low) / (high - low), np.sign(offsets) * np.log1p(np.abs(offsets) / scales) / rise]
        return values, np.c_[np.full(len(x), 1 / (high - low)), 1 / (np.abs(offsets) + scales) / rise]

    def _tail(self, limit: float) -> tuple[NDArray, NDArray]:
        """Knots across a limit's interval, and the scores there of a normal tail with the limit's share."""
        counts = np.linspace(_UNSEEN_ROWS, np.sum(self.bulk == limit), _PIECES + 1)
        depth = ndtri(counts / len(self.bulk)) - ndtri(counts[-1] / len(self.bulk))
        knots = limit + self.support.shared_width * np.linspace(-0.5, 0.5, _PIECES + 1)
        return knots, depth if limit == self.bulk[0] else -depth[::-1]

    def _normal_scores(self) -> Warp:
        """The values between the choices, and those beyond them, keep a little probability."""
        values, counts = np.unique(self.bulk, return_counts=True)
        half = np.diff(values).min() * (0.5 - 1e-6)
        edges = np.ravel([values - half, values + half], "F")
        unseen = _UNSEEN_ROWS * np.r_[1, np.minimum(np.diff(edges)[1::2] / self.support.width, 1)]
        below = np.cumsum(np.ravel([unseen, counts], "F")) / (unseen.sum() + counts.sum() + _UNSEEN_ROWS)
        steps = np.linspace(0, len(edges) - 1, _PIECES * (len(edges) - 1) + 1)
        knots, levels = (np.interp(steps, np.arange(len(edges)), y) for y in (edges, below))
        slope = np.ptp(scores := ndtri(levels)) / np.ptp(knots)
        knots, scores = (
            np.r_[y[0] - rise, y, y[-1] + rise] for y, rise in ((knots, half), (scores, slope * half))
        )
        return Warp(self.support, knots, scores)

    def basis(self, x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each function's mean and mean slope over each value's interval, and the width of that interval."""
        means, slopes = np.zeros((2, len(x), N_FUNCTIONS))
        if len(self.support.choices):
            means[:, 0], variances = self._normal_scores().moments(x)
            slopes[:, 0] = np.sqrt(12 * variances)
            return means, slopes, np.ones(len(x))
        means[:, :N_SMOOTH], slopes[:, :N_SMOOTH] = self._smooth(x)
        for column, limit in enumerate(self.support.limits, N_SMOOTH):
            depth = self._tail(limit)[1]
            means[x == limit, column] = depth.mean()
            slopes[x == limit, column] = np.sqrt(12) * depth.std() / self.support.shared_width
        return (
            means,
            slopes,
            np.where(np.isin(x, self.support.limits), self.support.shared_width, self.support.width),
        )

    def warp(self, coefficients: NDArray) -> Warp:
        """The combination with these coefficients, standardised over the bulk."""
        if len(self.support.choices):
            return self._normal_scores()
        (low, high), smooth = self.bulk[[0, -1]], coefficients[:N_SMOOTH]
        steps = (high - low) * np.geomspace(1e-9, 100, 3000)
        grid = np.unique(np.r_[low - steps, low + steps, high - steps, high + steps])
        # The knots are closest where the slope changes fastest.
        bend = np.r_[0, np.abs(np.diff(np.log(self._smooth(grid)[1] @ smooth))).cumsum()]
        chosen = grid[np.searchsorted(bend, np.linspace(0, bend[-1], _KNOTS), "right") - 1]
        tails = [self._tail(limit) for limit in self.support.limits]
        hole = self.support.spike + self.support.shared_width * np.array([-0.5, 0.5])
        knots = np.unique(
            np.concatenate([chosen, grid[[0, -1]], hole[np.isfinite(hole)], *(tail[0] for tail in tails)])
        )
        rises = np.diff(self._smooth(knots)[0] @ smooth)
        for coefficient, tail in zip(coefficients[N_SMOOTH:], tails, strict=False):
            rises += coefficient * np.diff(np.interp(knots, *tail))
        # The spike has its probability from elsewhere.
        rises[(knots[:-1] >= hole[0]) & (knots[1:] <= hole[1])] = 0
        warp = Warp(self.support, knots, np.r_[0, np.maximum(rises, 1e-13 * rises.sum()).cumsum()])
        mean, variance = warp.moments(self.bulk)
        return warp._replace(scores=(warp.scores - mean.mean()) / np.sqrt(mean.var() + variance.mean()))
