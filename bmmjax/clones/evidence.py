"""The evidence for a partition, and each item's score in each cluster as if the item had been left out.

With few reads per column, an item's own reads would otherwise tie it to whichever cluster holds it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln, log_expit, log_softmax

from bmmjax.clones.entries import Entries, Pairs
from bmmjax.clones.laplace import (
    Laplace,
    Mode,
    Prior,
    Tally,
    approximate,
    make_prior,
    pair_expansions,
    pair_table,
    tally,
)

_NEGLIGIBLE_PROBABILITY = 1e-3
_SETTLED_SHARE = 0.002


class Problem(NamedTuple):
    """Some items, and their fit as one cluster."""

    entries: Entries
    prior: Prior
    pooled: Laplace

    @classmethod
    def of(cls, entries: Entries) -> "Problem":
        prior, counted = make_prior(entries), tally(entries, np.zeros(entries.n_items, int), 1)
        # Fits of several clusters go on from this one, so it too gets a second turn.
        return cls(
            entries, prior, approximate(entries, prior, counted, approximate(entries, prior, counted).mode)
        )


class Fit(NamedTuple):
    """The parameters given some labels."""

    labels: NDArray
    counted: Tally
    separate: Laplace
    differs: NDArray  # each column's probability
    evidence: float  # the log-probability of the counts given the labels, less that as one cluster


def fit_labels(problem: Problem, labels: NDArray, start: Mode | None = None) -> Fit:
    """The clusters are numbered anew, so that none is empty."""
    labels = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    counted = tally(problem.entries, labels, labels.max() + 1)
    separate = approximate(problem.entries, problem.prior, counted, start or problem.pooled.mode)
    log_factors = separate.evidence - problem.pooled.evidence
    # The share of columns that differ has a uniform prior, and is summed out on a grid of its logit.
    grid = np.linspace(-12, 12, 49)
    shares, factors = expit(grid)[:, None], np.exp(-np.abs(log_factors))
    for_differs, for_same = np.where(log_factors > 0, 1, factors), np.where(log_factors > 0, factors, 1)
    logs = np.log(shares * for_differs + (1 - shares) * for_same).sum(1)
    logs += log_expit(grid) + log_expit(-grid) + np.log(grid[1] - grid[0])
    evidence = np.logaddexp.reduce(logs) + np.maximum(log_factors, 0).sum()
    return Fit(labels, counted, separate, expit(log_factors + grid[logs.argmax()]), evidence)


def blend(first: NDArray, second: NDArray, share: Any) -> NDArray:
    """The logit of a weighted mean of two rates, from their logits. `share` is the weight of the first."""
    one, other = np.exp(first), np.exp(second)
    both = share / (1 + one), (1 - share) / (1 + other)
    return np.log((both[0] * one + both[1] * other) / (both[0] + both[1]))


def averaged_mode(problem: Problem, fit: Fit) -> Mode:
    """Averaged over whether each column differs."""
    (separate, shapes, _), pooled, differs = fit.separate, problem.pooled.mode, fit.differs
    return Mode(
        blend(np.log(shapes[0] / shapes[1]), pooled.logit, differs),
        differs * separate.level + (1 - differs) * pooled.level,
        differs * separate.slope + (1 - differs) * pooled.slope,
    )


def left_out_logits(problem: Problem, fit: Fit, cluster: Any, pairs: Pairs) -> NDArray:
    """The averaged logit of `cluster` in each pair's column, were that pair taken out of it once."""
    (mode, shapes, _), column = fit.separate, pairs.column
    place, counts = cluster * len(mode.level) + column, np.array([pairs.h, pairs.n - pairs.h])
    repeated = np.flatnonzero(pairs.n > 1)
    some, logit = pairs.take(repeated), mode.logit.take(place[repeated])
    found = pair_expansions(some, logit, mode.level[some.column], mode.slope[some.column])
    counts[:, repeated] = found.successes, found.failures
    floor = problem.prior.shapes()[:, 0].take(column, 1) / 2
    rest = np.maximum(shapes.reshape(2, -1).take(place, 1) - counts, floor)
    return blend(np.log(rest[0] / rest[1]), problem.pooled.mode.logit[0, column], fit.differs[column])


def scores_at(entries: Entries, mode: Mode) -> NDArray:
    """(items, clusters): each item's log-likelihood, up to a constant of the item."""
    return entries.by_item(pair_table(entries.pairs, mode.logit.T[entries.pairs.column], mode))


def left_out_scores(problem: Problem, fit: Fit) -> NDArray:
    """As `scores_at`, but given the other items alone."""
    entries, mode = problem.entries, averaged_mode(problem, fit)
    is_used = (fit.differs > _NEGLIGIBLE_PROBABILITY)[entries.pairs.column]
    table, used = np.zeros((len(is_used), len(mode.logit))), entries.pairs.take(is_used)
    table[is_used] = pair_table(used, mode.logit.T[used.column], mode)
    scores = entries.by_item(table)
    cluster, pair = (x[is_used[fit.counted.pair]] for x in fit.counted[:2])
    held = entries.pairs.take(pair)
    table[pair, cluster] = pair_table(held, left_out_logits(problem, fit, cluster, held)[:, None], mode)[:, 0]
    scores[np.arange(entries.n_items), fit.labels] = entries.by_item_at(table, fit.labels)
    return scores


class Candidate(NamedTuple):
    fit: Fit
    scores: NDArray  # from `left_out_scores`
    log_probabilities: NDArray  # of each item's cluster, given the other items
    evidence: float  # against one cluster

    @property
    def n_clusters(self) -> int:
        return self.scores.shape[1]


def assess(problem: Problem, labels: NDArray, start: Mode | None = None) -> Candidate:
    """The evidence is p(counts, labels) / p(labels | counts), with the items taken as independent."""
    fit = fit_labels(problem, labels, start)
    scores, sizes = left_out_scores(problem, fit), np.bincount(fit.labels)
    others = sizes - (fit.labels[:, None] == np.arange(len(sizes)))
    log_probabilities = log_softmax(scores + np.log(np.maximum(others, 1e-300)), axis=1)
    log_prior = gammaln(sizes).sum() - gammaln(len(labels))  # a Dirichlet process of concentration 1
    evidence = fit.evidence + log_prior - log_probabilities.max(1).sum()
    return Candidate(fit, scores, log_probabilities, evidence)


def settle(problem: Problem, current: Candidate, most_steps: int = 6) -> Candidate:
    """Move every item to its most probable cluster, until few move."""
    for _ in range(most_steps):
        labels = current.log_probabilities.argmax(1)
        n_moved = np.count_nonzero(labels != current.fit.labels)
        if n_moved <= _SETTLED_SHARE * len(labels):
            break
        previous, current = current, assess(problem, labels, current.fit.separate.mode)
        if current.evidence < previous.evidence:
            return previous
    return current
