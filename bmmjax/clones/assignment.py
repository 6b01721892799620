"""Each item's cluster, whether it is a doublet, and whether it has the reads to tell.

A doublet's rates are a weighted mean of two clusters' rates. One of the two is taken to be the cluster that
fits the item best, so the work grows with the number of clusters and not with its square.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, softmax

from bmmjax._runtime.threads import in_parallel
from bmmjax.clones.entries import Entries, Pairs
from bmmjax.clones.evidence import (
    Candidate,
    Problem,
    assess,
    averaged_mode,
    blend,
    left_out_logits,
    scores_at,
)
from bmmjax.clones.laplace import Mode, pair_table

_SHARES = np.array([0.3, 0.5, 0.7])  # of a doublet's reads that come from one of its cells
_MOST_DOUBLETS, _EM_STEPS = 0.3, 50
_GAIN_EXPLAINED = 0.8
_SURE, _LEAST_SEPARATION = 0.9, 1.0


class Assignment(NamedTuple):
    scores: NDArray  # (items, clusters): log-likelihoods, up to a constant of the item
    partner_scores: NDArray  # the same, of a doublet of the item's home and each other cluster
    home: NDArray


def _partner_gains(
    entries: Entries,
    mode: Mode,
    home: NDArray,
    partners: NDArray,
    home_logits: Callable[[int, Pairs], NDArray] | None = None,
) -> NDArray:
    """(items, clusters): the log-likelihood of a doublet of `home` and each partner, less that of `home`."""
    gains = np.full((entries.n_items, len(mode.logit)), -np.inf)

    def fill(cluster: int) -> None:
        items = np.flatnonzero(home == cluster)
        held = entries.of_items(items)
        pairs = held.pairs
        first = mode.logit[cluster, pairs.column] if home_logits is None else home_logits(cluster, pairs)
        alone = pair_table(pairs, first[:, None], mode)
        for partner in partners[partners != cluster]:
            logits = blend(first[:, None], mode.logit[partner, pairs.column, None], _SHARES)
            by_share = held.by_item(pair_table(pairs, logits, mode) - alone)
            gains[items, partner] = np.logaddexp.reduce(by_share, axis=1) - np.log(len(_SHARES))

    in_parallel(fill, np.unique(home).tolist() if len(partners) > 1 else [])
    return gains


def _assignment(scores: NDArray, gains: NDArray, home: NDArray) -> Assignment:
    return Assignment(scores, gains + np.take_along_axis(scores, home[:, None], 1), home)


def assign_new(entries: Entries, mode: Mode, with_doublets: bool) -> Assignment:
    """For items that `mode` was not fitted to."""
    scores, partners = scores_at(entries, mode), np.arange(len(mode.logit) * with_doublets)
    home = scores.argmax(1)
    return _assignment(scores, _partner_gains(entries, mode, home, partners), home)


def assign_fitted(problem: Problem, found: Candidate, with_doublets: bool) -> Assignment:
    """Each item is left out of its cluster."""
    mode, home = averaged_mode(problem, found.fit), found.fit.labels
    left_out, partners = functools.partial(left_out_logits, problem, found.fit), np.arange(len(mode.logit))
    gains = _partner_gains(problem.entries, mode, home, partners[: len(partners) * with_doublets], left_out)
    return _assignment(found.scores, gains, home)


def doublet_log_factors(assignment: Assignment, weights: NDArray) -> NDArray:
    """Each item's log Bayes factor for being a doublet. Two cells meet at random."""
    chances = 2 * weights[assignment.home, None] * weights / max(1 - weights @ weights, 1e-300)
    doublet = np.logaddexp.reduce(assignment.partner_scores + np.log(chances), axis=1)
    return doublet - logsumexp(assignment.scores + np.log(weights), axis=1)


def doublet_probabilities(log_factors: NDArray, rate: float) -> NDArray:
    return expit(log_factors + np.log(rate / (1 - rate)))


def doublet_rate(log_factors: NDArray) -> float:
    """By EM, with a weak prior around 5%."""
    rate = 0.05
    for _ in range(_EM_STEPS):
        rate = min(
            (doublet_probabilities(log_factors, rate).sum() + 0.5) / (len(log_factors) + 10), _MOST_DOUBLETS
        )
    return float(rate)


def _doublet_clusters(problem: Problem, found: Candidate) -> NDArray:
    """Which clusters are no more than doublets of clusters at least twice their size.

    Doublets must account for most of what such a cluster gains over the best single one of those.
    """
    sizes, mode = np.bincount(found.fit.labels), averaged_mode(problem, found.fit)
    is_doublets = np.zeros(len(sizes), bool)
    for cluster in np.argsort(-sizes):
        parents = np.flatnonzero((sizes >= 2 * sizes[cluster]) & ~is_doublets)
        if len(parents) > 1:
            items = np.flatnonzero(found.fit.labels == cluster)
            scores = found.scores[items]
            home = parents[scores[:, parents].argmax(1)]
            gains = _partner_gains(problem.entries.of_items(items), mode, home, parents).max(1)
            apart = scores[:, cluster] - scores[:, parents].max(1)
            is_doublets[cluster] = np.maximum(gains, 0).sum() > _GAIN_EXPLAINED * apart.sum()
    return is_doublets


class Singles(NamedTuple):
    """The items that are probably not doublets, and their fit."""

    items: NDArray
    problem: Problem
    found: Candidate


def without_doublets(problem: Problem, found: Candidate) -> Singles:
    def keep(singles: Singles, is_kept: NDArray) -> Singles:
        if is_kept.all():
            return singles
        rest, fit = Problem.of(singles.problem.entries.of_items(np.flatnonzero(is_kept))), singles.found.fit
        return Singles(singles.items[is_kept], rest, assess(rest, fit.labels[is_kept], fit.separate.mode))

    everything = Singles(np.arange(problem.entries.n_items), problem, found)
    singles = keep(everything, ~_doublet_clusters(problem, found)[found.fit.labels])
    weights = np.bincount(singles.found.fit.labels) / len(singles.items)
    log_factors = doublet_log_factors(assign_fitted(singles.problem, singles.found, True), weights)
    return keep(singles, doublet_probabilities(log_factors, doublet_rate(log_factors)) <= 0.5)


def has_too_few_reads(entries: Entries, mode: Mode, scores: NDArray) -> NDArray:
    """Whether an item's reads leave its cluster in doubt, and so few could not be expected to do better.

    The second means that the Bhattacharyya distance between its two best clusters, over its trials, is small.
    """
    is_short = np.zeros(len(scores), bool)
    doubtful = np.flatnonzero(softmax(scores, axis=1).max(1) < _SURE)
    if not len(doubtful):
        return is_short
    roots = np.sqrt(expit([mode.logit, -mode.logit]))
    rivals, kind = np.unique(np.sort(np.argsort(scores[doubtful])[:, -2:]), axis=0, return_inverse=True)
    for number, (first, second) in enumerate(rivals):
        items, distances = doubtful[kind == number], -np.log((roots[:, first] * roots[:, second]).sum(0))
        held = entries.of_items(items)
        is_short[items] = held.by_item(held.pairs.n * distances[held.pairs.column]) < _LEAST_SEPARATION
    return is_short
