"""The partition that the chains start from.

With thousands of columns no draw from the prior is close to a cluster, so a chain can hardly open one, and
from random labels it sticks. This search cuts the items into too many parts, removes parts for as long as
the evidence rises, and then tries to split each cluster that is left.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._runtime.threads import in_parallel
from bmmjax.clones.assignment import Singles, without_doublets
from bmmjax.clones.evidence import Candidate, Problem, assess, settle
from bmmjax.clones.laplace import Mode, pair_expansions

_FIRST_PARTS, _FEWEST_ITEMS = 12, 3
_POWER_STEPS, _LLOYD_STEPS = 8, 10
_FAILED_REMOVALS, _DECISIVE_LOSS = 2, 100.0
_WORTHWHILE_GAIN = 1.0
_DEEP, _BINS = 5, 24


def _prune(problem: Problem, current: Candidate) -> Candidate:
    """Remove the cluster whose items lose least by leaving, again and again, and return the best stage."""
    best, failures = current, 0
    while current.n_clusters > 1 and failures < _FAILED_REMOVALS:
        logs, labels = current.log_probabilities.copy(), current.fit.labels
        is_home = labels[:, None] == np.arange(current.n_clusters)
        elsewhere = np.logaddexp.reduce(np.where(is_home, -np.inf, logs), axis=1)
        sizes = np.bincount(labels)
        logs[
            :, np.argmin(len(labels) * np.log1p(-sizes / len(labels)) - np.bincount(labels, elsewhere))
        ] = -np.inf
        current = settle(problem, assess(problem, logs.argmax(1), current.fit.separate.mode), most_steps=1)
        best, failures = (current, 0) if current.evidence > best.evidence else (best, failures + 1)
        if current.evidence < best.evidence - _DECISIVE_LOSS:
            break
    return best


def _residuals(problem: Problem) -> tuple[NDArray, NDArray]:
    """Each pair's gradient in its column's pooled logit, and its curvature, in the column's units."""
    entries, mode = problem.entries, problem.pooled.mode
    column = entries.pairs.column
    logit = mode.logit[0, column]
    found = pair_expansions(entries.pairs, logit, mode.level[column], mode.slope[column])
    rate = 1 / (1 + np.exp(-logit))
    gradient = found.successes * (1 - rate) - found.failures * rate
    curvature = (found.successes + found.failures) * rate * (1 - rate)
    unit = (entries.by_column(gradient**2) + 1) / (entries.by_column(np.ones(len(rate))) + 1)
    return gradient / np.sqrt(unit)[column], np.abs(curvature) / unit[column]


def _principal_coordinates(
    problem: Problem, generator: np.random.Generator, n_axes: int
) -> tuple[NDArray, NDArray]:
    """The items on the leading axes of their residuals, and the weight of each.

    An item's product with itself is left out, since in shallow data it drowns those with other items.
    """
    entries, (residual, information) = problem.entries, _residuals(problem)
    weights = np.maximum(entries.by_item(information), 0)
    weights += weights.mean() / 10 + 1e-9
    by_group = scipy.sparse.csr_array(
        (residual, (entries.group, entries.pairs.column)), (entries.held.shape[1], entries.n_columns)
    )
    scale, diagonal = weights[:, None] ** -0.5, (entries.by_item(residual**2) / weights)[:, None]
    held, by_group = entries.held.astype(np.float32), by_group.astype(np.float32)  # which is faster
    image = generator.normal(size=(entries.n_items, n_axes + 2))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(image)[0]
        loadings = by_group.T @ (held.T @ (scale * basis).astype(np.float32))
        image = scale * (held @ (by_group @ loadings)) - diagonal * basis
    values, vectors = np.linalg.eigh(basis.T @ image)
    return scale * (image @ vectors[:, -n_axes:]) * (values[-n_axes:] > 0), weights


def _k_means(generator: np.random.Generator, points: NDArray, weights: NDArray, n_parts: int) -> NDArray:
    centres, nearest = np.empty((n_parts, points.shape[1])), np.full(len(points), 1e100)
    for centre in centres:
        centre[:] = points[np.argmax(weights * nearest / generator.standard_exponential(len(points)))]
        nearest = np.minimum(nearest, ((points - centre) ** 2).sum(1))
    for _ in range(_LLOYD_STEPS):
        labels = np.argmax(points @ centres.T - (centres**2).sum(1) / 2, axis=1)
        members = (labels == np.unique(labels)[:, None]) * weights
        centres = members @ points / members.sum(1, keepdims=True)
    return labels


def _cut(problem: Problem, generator: np.random.Generator, n_parts: int) -> NDArray:
    return _k_means(generator, *_principal_coordinates(problem, generator, max(n_parts - 1, 1)), n_parts)


def _cut_by_one_column(problem: Problem) -> NDArray | None:
    """The two sides of the column that is most clearly two clumps, if any is.

    Principal axes miss a clone that one column marks among hundreds.
    """
    entries, (column, h, n) = problem.entries, problem.entries.pairs
    frequency = entries.by_pair(np.ones(entries.n_items)) * (n >= _DEEP)
    angle = np.arcsin(np.sqrt(h / n))  # its binomial variance is 1 / 4n
    level = np.minimum((np.sqrt(angle / (np.pi / 2)) * _BINS).astype(int), _BINS - 1)
    below = np.array(
        [
            np.bincount(column * _BINS + level, frequency * x, entries.n_columns * _BINS)
            for x in (1, angle, angle**2, 0.25 / n)
        ]
    )
    below = below.reshape(4, -1, _BINS).cumsum(-1)

    def log_likelihood(sums: NDArray) -> NDArray:
        count = np.maximum(sums[0], 1e-9)
        variance = np.maximum(sums[2] - sums[1] ** 2 / count, sums[3]) / count
        return np.where(
            count > _FEWEST_ITEMS - 0.5, count * np.log(count / np.sqrt(variance + 1e-12)), -np.inf
        )

    whole = below[..., -1:]
    gains = log_likelihood(below) + log_likelihood(whole - below) - np.maximum(log_likelihood(whole), 0)
    if gains.max() < _WORTHWHILE_GAIN:
        return None
    best, last = np.unravel_index(gains.argmax(), gains.shape)
    return (entries.by_item(1.0 * ((column == best) & (level > last))) > 0.5).astype(int)


def _split(whole: Problem, items: NDArray, generator: np.random.Generator) -> NDArray:
    """Those of one cluster's `items` that should leave it together, which may be none."""
    problem = Problem.of(whole.entries.of_items(items))
    cuts = _cut(problem, generator, 2), _cut_by_one_column(problem)
    candidates = [settle(problem, assess(problem, cut), most_steps=2) for cut in cuts if cut is not None]
    best = max(candidates, key=lambda candidate: candidate.evidence)
    return items[(best.fit.labels > 0) & (best.evidence > _WORTHWHILE_GAIN)]


class Found(NamedTuple):
    whole: Candidate  # of all items, in which doublets may form clusters
    singles: Singles


def search(
    problem: Problem, generator: np.random.Generator, most_clusters: int, with_doublets: bool
) -> Found:
    def finish(candidate: Candidate) -> Found:
        whole, everything = settle(problem, candidate), np.arange(n_items)
        singles = without_doublets(problem, whole) if with_doublets else Singles(everything, problem, whole)
        return Found(whole, singles)

    def pruned(labels: NDArray, start: Mode | None = None) -> Candidate:
        return _prune(problem, settle(problem, assess(problem, labels, start), most_steps=3))

    n_items = problem.entries.n_items
    most = max(min(most_clusters, n_items // _FEWEST_ITEMS), 1)
    n_parts = min(_FIRST_PARTS, most)
    firsts = assess(problem, np.zeros(n_items, int)), pruned(_cut(problem, generator, n_parts))
    best, tried = finish(max(firsts, key=lambda candidate: candidate.evidence)), set()
    while (n_clusters := best.singles.found.n_clusters) < most:
        # The doublets get a label of their own, in case they are really a cluster that was missed.
        labels = np.full(n_items, n_clusters)
        labels[best.singles.items] = best.singles.found.fit.labels
        groups = [np.flatnonzero(labels == cluster) for cluster in range(n_clusters)]
        groups = [
            items for items in groups if len(items) >= 2 * _FEWEST_ITEMS and items.tobytes() not in tried
        ]
        tried |= {items.tobytes() for items in groups}
        halves = in_parallel(
            lambda job: _split(problem, *job), list(zip(groups, generator.spawn(len(groups)), strict=True))
        )
        halves = [items for items in halves if len(items)][: most - n_clusters]
        for number, items in enumerate(halves, start=n_clusters + 1):
            labels[items] = number
        if not halves and (n_clusters < n_parts or n_clusters not in labels):
            break
        found = finish(pruned(labels, best.whole.fit.separate.mode))
        is_finer = n_clusters < found.singles.found.n_clusters <= most
        if not is_finer or found.whole.evidence < best.whole.evidence + _WORTHWHILE_GAIN:
            break
        best = found
    return best
