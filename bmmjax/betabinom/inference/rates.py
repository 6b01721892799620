"""The posterior of each row's rate, averaged over the posterior of a model's parameters, and its uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri, softmax

from bmmjax._numerics.shapes import map_blocks
from bmmjax._runtime.options import proportion
from bmmjax._tables.row_labels import check_same_order, row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.betabinom.inference import league, observations, tails
from bmmjax.betabinom.inference.population import ParameterDraws, Population
from bmmjax.betabinom.pmf import log_joint, log_pmfs

_LARGEST_SIZE = 1e13  # of a merged Beta, beyond which it is a point


def _update(draws: ParameterDraws, h: NDArray, n: NDArray, in_fit: bool) -> tuple[NDArray, NDArray, NDArray]:
    """Each row's posterior, as Betas of shape (rows, draws, K) with weights.

    A new row is evidence about the parameters too, so it reweights the draws. A row of the fit has already
    done that, and only chooses among each draw's components.
    """
    h, n, joint = h[:, None, None], n[:, None, None], draws.log_weights
    if not in_fit or joint.shape[-1] > 1:
        joint = joint + log_pmfs(h, n, draws.alpha, draws.beta)
    if in_fit:
        weights = softmax(joint, axis=2) * draws.probability[:, None]
    else:
        weights = softmax(joint + np.log(draws.probability + 1e-300)[:, None], axis=(1, 2))
    return np.broadcast_arrays(weights, draws.alpha + h, draws.beta + (n - h))  # type: ignore[return-value]


def _merge(bins: NDArray, *betas: NDArray) -> Population:
    """Replace the Betas of each bin by one with their mean and variance."""
    order = np.argsort(bins, axis=None, kind="stable")
    weights, alpha, beta = (part.reshape(len(part), -1)[:, order] for part in betas)
    _, starts, sizes = np.unique(bins.ravel()[order], return_index=True, return_counts=True)
    if len(starts) == len(order):
        return Population(order, weights, alpha, beta)
    total = np.add.reduceat(weights + 1e-200, starts, axis=1)
    share, mean, rest = (
        (weights + 1e-200) / total.repeat(sizes, axis=1),
        alpha / (alpha + beta),
        beta / (alpha + beta),
    )
    merged_mean, merged_rest = (np.add.reduceat(share * x, starts, axis=1) for x in (mean, rest))
    squares = mean * rest / (alpha + beta + 1) + (mean - merged_mean.repeat(sizes, axis=1)) ** 2
    variance = np.maximum(np.add.reduceat(share * squares, starts, axis=1), 1e-300)
    size = np.clip(merged_mean * merged_rest / variance - 1, 1e-8, _LARGEST_SIZE)
    return Population(starts, total, merged_mean * size, merged_rest * size)


def _interval(rates: Population, level: float) -> NDArray:
    ends = [tails.beta_mixture_quantile(*rates[1:], (1 + side * level) / 2) for side in (-1, 1)]
    return np.column_stack([rates.moments()[0], *ends])


def _count_quantile(rates: Population, n: NDArray, level: float) -> NDArray:
    """The smallest count of n trials whose distribution function reaches `level`."""
    mean, variance = rates.moments()
    guess = n * mean + ndtri(level) * np.sqrt(n * (mean * (1 - mean) + (n - 1) * variance))
    low, high, number = np.full(len(n), -1.0), n.astype(float), 0  # it lies in (low, high]
    while len(rows := np.flatnonzero(high - low > 1)):
        count = np.clip(np.rint(guess[rows]), low[rows] + 1, high[rows])
        below, equal, _ = observations.count_probabilities(rates.of_rows(rows), count, n[rows]).T
        is_reached, was_reached = below + equal >= level, below >= level
        high[rows] = np.where(is_reached, count - was_reached, high[rows])
        low[rows] = np.where(was_reached, low[rows], count - is_reached)
        # Newton's steps, with a bisection now and then in case they crawl.
        number += 1
        guess[rows] = count + (level - below - equal / 2) / np.maximum(equal, 1e-100)
        guess = np.where((low < guess) & (guess < high + 1) & (number % 4 > 0), guess, (low + high) / 2)
    return high


def _per_row(values: Any, name: str, h: NDArray, labels: pd.Index | None) -> NDArray:
    check_same_order(pd.Series(h, labels), values, ("the rows", name))
    return checks.as_column(values, name, len(h))


class RowRates(NamedTuple):
    """Some rows, and what a fitted model believes about their rates before it sees their counts."""

    h: NDArray
    n: NDArray
    in_fit: NDArray
    identity: NDArray  # equal for rows that get equal answers
    draws: Callable[
        [NDArray, bool], ParameterDraws
    ]  # for some of the rows, given whether they were in the fit
    labels: pd.Index | None = None

    def _for_each(self, answer: Callable[..., NDArray], *columns: NDArray) -> NDArray:
        """`answer` gets the posteriors of a block of rows, and those rows of `columns`."""

        def of_kind(in_fit: bool) -> NDArray:
            def of_block(positions: NDArray) -> NDArray:
                draws = self.draws(rows := chosen[positions], in_fit)
                rates = _merge(draws.bins, *_update(draws, self.h[rows], self.n[rows], in_fit))
                return answer(rates, *(column[rows] for column in columns))

            chosen = np.flatnonzero(self.in_fit == in_fit)
            keys = [column[chosen] for column in (self.identity, *columns)]
            return observations.for_distinct(of_block, keys, self.draws(chosen[:1], in_fit).bins.size)

        joined = np.concatenate([of_kind(bool(in_fit)) for in_fit in np.unique(self.in_fit)])
        return joined[np.argsort(np.argsort(self.in_fit, kind="stable"))]

    def shrink(self, level: float) -> pd.DataFrame:
        level = proportion(level, "level")
        return pd.DataFrame(
            self._for_each(lambda rates: _interval(rates, level)), self.labels, ["estimate", "low", "high"]
        )

    def _thresholds(self, threshold: Any) -> NDArray:
        if np.ndim(threshold) == 0:
            return np.full(len(self.h), proportion(threshold, "threshold"))
        thresholds = _per_row(threshold, "threshold", self.h, self.labels).astype(float)
        for row in np.flatnonzero(~((thresholds > 0) & (thresholds < 1)))[:1].tolist():
            proportion(thresholds[row].item(), f"{row_namer(threshold)(row)}, threshold")
        return thresholds

    def prob_above(self, threshold: Any) -> NDArray:
        return self._for_each(
            lambda rates, x: tails.beta_mixture_above(rates.weights, rates.alpha, rates.beta, x),
            self._thresholds(threshold),
        )

    def predict_next(self, n_next: Any, level: float) -> pd.DataFrame:
        def answer(rates: Population, n: NDArray) -> NDArray:
            ends = [_count_quantile(rates, n, (1 + side * level) / 2) for side in (-1, 1)]
            return np.column_stack([n * rates.moments()[0], *ends])

        level, trials = proportion(level, "level"), _per_row(n_next, "n_next", self.h, self.labels)
        trials = checks.check_series(0 * self.h, trials, names=checks.Names("h", "n_next"))[1]
        table = pd.DataFrame(self._for_each(answer, trials), self.labels, ["expected", "low", "high"])
        return table.astype({"low": np.int64, "high": np.int64})

    def score_next(self, h_next: Any, n_next: Any) -> NDArray:
        h, n = (
            _per_row(h_next, "h_next", self.h, self.labels),
            _per_row(n_next, "n_next", self.h, self.labels),
        )
        h, n, _ = checks.check_series(h, n, names=checks.Names("h_next", "n_next"))
        return self._for_each(lambda rates, h, n: logsumexp(log_joint(h, n, *rates[1:]), axis=1), h, n)

    def _simulate(self, count: int, seed: int) -> NDArray:
        """(rows, count) rates of rows of the fit. In each column they share one draw of the parameters."""
        probability = self.draws(np.zeros(1, int), True).probability
        shared = np.searchsorted(np.cumsum(probability), (np.arange(count) + 0.5) / count)
        distinct, shared = np.unique(shared, return_inverse=True)

        def of_block(rows: NDArray) -> NDArray:
            generator, draws = np.random.default_rng([seed, rows[0]]), self.draws(rows, True)
            some = ParameterDraws._make([np.ones(len(distinct)), *(x[:, distinct] for x in draws[1:4]), None])
            weights, alpha, beta = (
                part[:, shared] for part in _update(some, self.h[rows], self.n[rows], True)
            )
            component = (weights.cumsum(axis=2) < generator.random((len(rows), count, 1)))[..., :-1].sum(
                axis=2, keepdims=True
            )
            return generator.beta(*(np.take_along_axis(part, component, 2)[..., 0] for part in (alpha, beta)))

        return map_blocks(of_block, len(self.h), min(len(self.h), (1 << 17) // count + 1))

    def league_table(
        self, threshold: Any, level: float, fdr: float, frequency: NDArray, seed: int
    ) -> pd.DataFrame:
        """For the rows of the fit, each of which stands for `frequency` rows."""
        thresholds, fdr = self._thresholds(threshold), proportion(fdr, "fdr")
        table = self.shrink(level)
        ranks = league.ranks(lambda count: self._simulate(count, seed), table.to_numpy(), frequency, level)
        probability = self.prob_above(thresholds)
        q_values = league.q_values(probability, frequency)
        columns = {
            "threshold": thresholds,
            "prob_above": probability,
            "q_value": q_values,
            # Many sure rows would otherwise leave room for some that are more likely below their thresholds.
            "flagged": (q_values <= fdr) & (probability > 0.5),
        }
        return pd.DataFrame({"h": self.h, "n": self.n, **table, **ranks, **columns}, self.labels)
