"""Starting points for a mixture with one more component than a fitted one. NumPy only.

A guided start carves the new component out of an old one, at a place that the data suggest. Random
starts place every component afresh, since the best K + 1 components need not extend the best K.
"""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, entr, expit, logit, softmax, xlogy

from bmmjax.betabinom.cells import Cells, Summary
from bmmjax.betabinom.coordinates import Mixtures

_ONE = 0.0  # as a share: one observation

# The new component's place, its share of the old one, and its overdispersion relative to the old
# one's. The order is that of how often each finds an optimum which those before it miss.
_BETA_BINOMIAL_GUIDES = (
    ("non-zero", 0.5, 0.3),
    ("surprise 0", _ONE, 0.3),
    ("quantile 0.05", 0.1, 0.0),
    ("non-zero", 0.01, 0.0),
    ("best cut", _ONE, 0.0),
    ("surprise 2", 0.1, 0.0),
    ("below", 0.1, 0.3),
    ("cut", 0.003, 0.3),
    ("surprise 0", _ONE, 0.0),
    ("surprise 1", _ONE, 0.3),
    ("quantile 0.7", 0.5, 0.3),
    ("surprise 3", _ONE, 0.3),
    ("quantile 0.15", _ONE, 0.0),
    ("quantile 0.7", _ONE, 0.0),
    ("centre", 0.1, 4.0),
    ("cut", 0.1, 0.0),
    ("quantile 0.15", 0.5, 0.0),
    ("quantile 0", _ONE, 0.0),
    ("quantile 0.5", 0.1, 0.0),
    ("quantile 0.3", 0.1, 0.0),
)
_BINOMIAL_GUIDES = (
    ("best cut", _ONE, 0.0),
    ("cut", 0.75, 0.0),
    ("surprise 1", 0.5, 0.0),
    ("quantile 0.05", 0.1, 0.0),
    ("surprise 0", _ONE, 0.0),
    ("cut", 0.5, 0.0),
    ("cut", 0.1, 0.0),
)
Guide = tuple[str, float, float]


def guides(overdispersed: bool) -> Sequence[Guide]:
    return _BETA_BINOMIAL_GUIDES if overdispersed else _BINOMIAL_GUIDES


class _Parent:
    """One fitted component and its share of the cells, mirrored so that its mean is at most a half."""

    def __init__(self, cells: Cells, summary: Summary, mean: NDArray, overdispersion: NDArray) -> None:
        self.series, self.depth, self.overdispersion = cells.series, summary.depth, overdispersion
        self.mirrored = mean > 0.5
        self.mean = np.maximum(np.minimum(mean, 1 - mean), 1e-3 / (summary.trials + 1))
        hits = np.where(self.mirrored[self.series], cells.trials - cells.successes, cells.successes)
        by_rate = self._order(hits / cells.trials)
        self.cells = Cells(hits[by_rate], cells.trials[by_rate], cells.count[by_rate], cells.offsets)
        self.rate = self.cells.successes / self.cells.trials
        self.totals = np.stack([self.cells.total(x) for x in (1.0, *self.cells[:2])])

    def _order(self, key: NDArray) -> NDArray:
        return np.lexsort((key, self.series))

    def _pick(self, values: NDArray, position: NDArray) -> NDArray:
        """values[position], kept within each series. A series without cells gets 0."""
        first, end = self.cells.offsets[:-1], self.cells.offsets[1:]
        return np.append(values, 0)[np.where(end > first, np.clip(position, first, end - 1), -1)]

    @functools.cached_property
    def _rates_by_surprise(self) -> NDArray:
        """The rates above the mean, by falling binomial deviance."""
        mean, (hits, trials, count, _) = self.mean[self.series], self.cells
        deviance = xlogy(hits, self.rate / mean) + xlogy(trials - hits, (1 - self.rate) / (1 - mean))
        return self.rate[self._order(np.where(self.rate > mean, -deviance * np.minimum(count, 1), 0))]

    @functools.cached_property
    def _running(self) -> NDArray:
        """Observations, hits and trials up to and including each cell."""
        sums = np.cumsum([self.cells.count * x for x in (1.0, *self.cells[:2])], axis=1)
        return sums - (np.cumsum(self.totals, axis=1) - self.totals)[:, self.series]

    def _quantile(self, level: float) -> NDArray:
        """The position of the cell at that level."""
        is_lower = self._running[0] < np.clip(level * self.totals[0], 0.01, self.totals[0] - 0.01)[self.series]
        return self.cells.offsets[:-1] + np.bincount(self.series, is_lower, len(self.mean)).astype(int)

    def _best_cut(self) -> NDArray:
        """The position after which to cut the cells into the two likeliest binomials."""
        sides = np.maximum([self._running, self.totals[:, self.series] - self._running], 1e-300)
        members, hits, trials = sides.transpose(1, 0, 2)
        score = entr(trials) - entr(hits) - entr(np.abs(trials - hits)) - entr(members)
        score = np.where((members > 0.5).all(axis=0), score.sum(axis=0), -np.inf)
        return self._pick(self._order(-score), self.cells.offsets[:-1])

    def _cut(self, position: NDArray) -> tuple[NDArray, NDArray]:
        """The share of the cells above a position, and the pooled rates up to it and above it."""
        lower = np.stack([self._pick(sums, position) for sums in self._running])
        upper = np.maximum(self.totals - lower, 0)
        means = np.stack([(side[1] + 0.1 * self.mean) / (side[2] + 0.1) for side in (lower, upper)])
        return (upper[0] + 0.1) / (self.totals[0] + 0.2), np.clip(means, 1e-300, 1 - 1e-15)

    def _around(self, rate: NDArray, share: float) -> tuple[NDArray, NDArray]:
        """The share of a component at `rate`, and two means that together keep the old one."""
        mean, depth = self.mean, self.depth
        new = np.clip(rate, 0.02 * np.minimum(mean, 1 / depth), 1 - 0.02 / depth)
        weight = np.maximum(np.minimum(share, 0.9 * mean / new), 1 / np.maximum(self.totals[0] + 1, 2))
        return weight, np.stack([np.clip((mean - weight * new) / (1 - weight), 0.1 * mean, 0.5 + mean / 2), new])

    def _place(self, place: str, share: float) -> tuple[NDArray, NDArray]:
        match place.split():
            case ["best", "cut"]:
                return self._cut(self._best_cut())
            case ["cut"]:
                return self._cut(self._quantile(1 - share))
            case ["surprise", rank]:
                rate = self._pick(self._rates_by_surprise, self.cells.offsets[:-1] + int(rank))
            case ["quantile", level]:
                rate = self._pick(self.rate, self._quantile(float(level)))
            case ["non-zero"]:
                rate = self.totals[1] / np.maximum(self.cells.total(self.cells.trials * (self.rate > 0)), 1e-300)
            case ["below"]:
                variance = np.maximum(self.overdispersion, 0.3 / self.depth) * self.mean
                rate = np.maximum(self.mean - 7 * np.sqrt(variance), 0.1 * self.mean)
            case _:
                rate = self.mean
        return self._around(rate, share)

    def carve(self, place: str, share: float, spread: float) -> Mixtures:
        """The old component and a new one, which together keep about the old variance."""
        weight, means = self._place(place, share)
        mean, rho, (old, new) = self.mean, self.overdispersion, means
        new_rho = np.minimum(0.8, spread * np.maximum(rho, 0.3 / self.depth))
        new_variance = weight * ((new - mean) ** 2 + new_rho * new * (1 - new))
        left = (rho * mean * (1 - mean) - new_variance) / (1 - weight) - (old - mean) ** 2
        old_rho = np.clip(left / (old * (1 - old)), 0.1 * rho, rho)
        means = np.where(self.mirrored, 1 - means, means)
        return Mixtures(np.stack([1 - weight, weight]), means, np.stack([old_rho, new_rho]))


def _responsibilities(cells: Cells, fitted: Mixtures) -> NDArray:
    """Rough component probabilities, good enough to say which cells a start should look at."""
    if len(fitted.weights) == 1:
        return np.ones((1, len(cells.count)))
    weights, mean, rho = (part[:, cells.series] for part in fitted)
    size = 1 / np.clip(rho, 1e-9, 1 - 1e-6) - 1
    alpha, beta = mean * size + 1e-30, (1 - mean) * size + 1e-30
    joint = betaln(alpha + cells.successes, beta + (cells.trials - cells.successes)) - betaln(alpha, beta)
    return softmax(joint + np.log(weights + 1e-300), axis=0)


def guided_starts(cells: Cells, summary: Summary, fitted: Mixtures, chosen: Sequence[Guide]) -> list[Mixtures]:
    """The chosen guides, each applied to every component of `fitted` in turn."""
    parents = [
        _Parent(cells._replace(count=cells.count * share), summary, mean, rho)
        for share, mean, rho in zip(_responsibilities(cells, fitted), *fitted[1:], strict=True)
    ]
    starts = []
    for guide in chosen:
        for k, parent in enumerate(parents):
            pair = parent.carve(*guide)
            pair = pair._replace(weights=pair.weights * fitted.weights[k])
            others = (np.delete(part, k, axis=0) for part in fitted)
            starts.append(Mixtures(*(np.concatenate(parts) for parts in zip(others, pair, strict=True))))
    return starts


def random_starts(cells: Cells, summary: Summary, size: int, count: int, seed: int) -> Mixtures:
    """`count` starts of `size` components, in arrays of shape (size, count, series).

    Every series gets the same random numbers, so that its fit does not depend on its neighbours.
    """
    uniform = np.random.default_rng([seed, size]).random((count, 5, size, 1)).transpose(1, 2, 0, 3)
    cell = np.where(cells.lengths > 0, cells.offsets[:-1] + (uniform[0] * cells.lengths).astype(int), -1)
    at_cell = (np.append(cells.successes, 0)[cell] + 0.2 * summary.rate) / (np.append(cells.trials, 0)[cell] + 0.2)
    mean = np.where(uniform[1] < 0.7, at_cell, expit(logit(summary.rate) + logit(uniform[2])))
    weights = (summary.observations + 2) ** -(uniform[3] ** 2)
    theta = (uniform[4] / (1 - uniform[4])) ** 2 / summary.depth
    return Mixtures(weights / weights.sum(axis=0), mean, theta / (1 + theta))


def first_start(cells: Cells, summary: Summary) -> Mixtures:
    """One component, by the method of moments."""
    rate = summary.rate[cells.series]
    pearson = cells.total((cells.successes - cells.trials * rate) ** 2 / (cells.trials * rate * (1 - rate)))
    rho = (pearson - summary.observations) / np.maximum(summary.trials - summary.observations, 1)
    rho = np.clip(rho, 0.1 / summary.depth, 0.5)
    return Mixtures(np.ones((1, len(rho))), summary.rate[None], rho[None])
