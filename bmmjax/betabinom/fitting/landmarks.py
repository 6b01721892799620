"""Places in a fitted component's data at which a further component might lie. NumPy only."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, xlogy

from bmmjax.betabinom.count_pairs import CountPairs, Summary


class Landmarks:
    """One component's share of the pairs, sorted by rate and mirrored so that its mean is at most a half.

    Every method gives one value per series.
    """

    def __init__(self, pairs: CountPairs, summary: Summary, mean: NDArray, overdispersion: NDArray) -> None:
        self.series, self.depth, self.overdispersion = pairs.series, summary.depth, overdispersion
        self.mirrored = mean > 0.5
        self.mean = np.maximum(np.minimum(mean, 1 - mean), 1e-3 / (summary.trials + 1))
        hits = np.where(self.mirrored[self.series], pairs.trials - pairs.successes, pairs.successes)
        by_rate = self._order(hits / pairs.trials)
        self.pairs = CountPairs(hits[by_rate], pairs.trials[by_rate], pairs.frequency[by_rate], pairs.offsets)
        self.rates = self.pairs.successes / self.pairs.trials
        self.first, self.last = pairs.offsets[:-1], pairs.offsets[1:] - 1
        self.totals = np.stack([self.pairs.total(x) for x in (1.0, *self.pairs[:2])])

    def _order(self, key: NDArray) -> NDArray:
        return np.lexsort((key, self.series))

    def _pick(self, values: NDArray, position: NDArray) -> NDArray:
        """values[..., position], kept within each series. What a series without pairs gets is arbitrary."""
        if values.shape[-1] == 0:
            return np.zeros(values.shape[:-1] + position.shape, values.dtype)
        return values[..., np.minimum(position, self.last)]

    def _argmax(self, score: NDArray) -> NDArray:
        """The first position of each series' highest score."""
        score = np.nan_to_num(np.append(score, -np.inf), nan=-np.inf, neginf=-np.inf)
        highest = np.maximum.reduceat(score, self.first)
        tops = np.flatnonzero(np.append(score[:-1] == highest[self.series], True))
        return tops[np.searchsorted(tops, self.first)]

    @functools.cached_property
    def _running(self) -> NDArray:
        """Observations, hits and trials up to and including each pair."""
        sums = np.cumsum([self.pairs.frequency * x for x in (1.0, *self.pairs[:2])], axis=1)
        return sums - (np.cumsum(self.totals, axis=1) - self.totals)[:, self.series]

    @functools.cached_property
    def _rates_by_surprise(self) -> NDArray:
        mean, (hits, trials, count, _) = self.mean[self.series], self.pairs
        deviance = xlogy(hits, self.rates / mean) + xlogy(trials - hits, (1 - self.rates) / (1 - mean))
        return self.rates[self._order(np.where(self.rates > mean, -deviance * np.minimum(count, 1), 0))]

    def _position(self, level: float) -> NDArray:
        wanted = np.minimum(level * self.totals[0] + 0.01, self.totals[0] - 0.01)
        lower = np.bincount(self.series, self._running[0] < wanted[self.series], len(self.mean))
        return self.first + lower.astype(int)

    def quantile(self, level: float) -> NDArray:
        return self._pick(self.rates, self._position(level))

    def surprise(self, rank: float) -> NDArray:
        """A rate above the mean, by falling binomial deviance."""
        return self._pick(self._rates_by_surprise, self.first + int(rank))

    def non_zero(self, _: float) -> NDArray:
        """The pooled rate of the observations with a hit."""
        return self.totals[1] / np.maximum(self.pairs.total(self.pairs.trials * (self.rates > 0)), 1e-300)

    def below(self, deviations: float) -> NDArray:
        variance = np.maximum(self.overdispersion, 0.3 / self.depth) * self.mean
        return np.maximum(self.mean - deviations * np.sqrt(variance), 0.1 * self.mean)

    def huddle(self, size: float) -> NDArray:
        """The middle of the run of `size` pairs to which the component gives the least probability."""
        start = np.arange(len(self.rates))
        end = np.minimum(start + int(size) - 1, self.last[self.series])
        trials, width = self.pairs.trials[(start + end) // 2], self.rates[end] - self.rates
        middle = np.clip(self.rates + width / 2, 0.5 / trials, 1 - 0.5 / trials)
        mean, precision = self.mean[self.series], 1 / (self.overdispersion + 1 / self.depth)[self.series]
        log_density = (mean * precision - 1) * np.log(middle) + ((1 - mean) * precision - 1) * np.log1p(
            -middle
        )
        log_mass = log_density + np.log(width + 2.5 * np.sqrt(middle * (1 - middle) / trials))
        is_whole = (end - start == size - 1) & (self.pairs.frequency > 0.3)
        return self._pick(middle, self._argmax(np.where(is_whole, -log_mass, -np.inf)))

    def _best_cut(self) -> NDArray:
        """The position after which to cut the pairs into the two likeliest binomials."""
        sides = np.maximum([self._running, self.totals[:, self.series] - self._running], 1e-300)
        members, hits, trials = sides.transpose(1, 0, 2)
        score = entr(trials) - entr(hits) - entr(np.abs(trials - hits)) - entr(members)
        return self._argmax(np.where((members > 0.5).all(axis=0), score.sum(axis=0), -np.inf))

    def cut(self, level: float | None) -> NDArray:
        """The share of the pairs above a quantile, or above the best cut, and both sides' pooled rates."""
        lower = self._pick(self._running, self._best_cut() if level is None else self._position(level))
        sides = np.clip([lower, self.totals - lower], 0, self.totals)
        rates = (sides[:, 1] + 0.1 * self.mean) / (sides[:, 2] + 0.1)
        return np.array([(sides[1, 0] + 0.1) / (self.totals[0] + 0.2), *np.minimum(rates, 1 - 1e-15)])
