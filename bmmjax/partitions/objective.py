"""The expected loss as a sum of one cost per cluster, which is what the search lowers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bmmjax.partitions.incidence import Incidence, build_incidence, indicator, reduce_rows
from bmmjax.partitions.labels import by_falling_size
from bmmjax.partitions.losses import Loss


class Problem(NamedTuple):
    """What a search is given. Items that share a cluster in every draw are twins, and are searched as one.

    `weights` counts the twins that each item stands for. Both losses are concave in the number of twins
    that move, so an optimum never separates them.
    """

    draws: NDArray
    incidence: Incidence
    weights: NDArray
    loss: Loss
    max_clusters: int
    tolerance: float


class Candidate(NamedTuple):
    """A partition with no empty cluster. `table` is clusters × blocks."""

    labels: NDArray
    table: csr_array
    sizes: NDArray
    costs: NDArray


def _find_twins(incidence: Incidence) -> tuple[NDArray, NDArray]:
    """The first item of each set of twins, and the set of every item."""
    # Sums of random integers, which wrap around exactly, collide with probability 2⁻⁶⁴ per pair.
    keys = np.random.default_rng(0).integers(2**64, size=len(incidence.block_draw), dtype=np.uint64)
    sums = incidence.items.astype(np.int64) @ (incidence.parts.astype(np.int64) @ keys.view(np.int64))
    _, first, twins = np.unique(sums, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[twins]


def make_problem(draws: NDArray, loss: Loss, max_clusters: int) -> tuple[Problem, NDArray]:
    """The problem, and each real item's place among its items."""
    incidence = build_incidence(draws, draws[-1].astype(np.intp))
    first, twins = _find_twins(incidence)
    weights = np.bincount(twins).astype(float)
    rounding = 1e-13 * len(draws) * float(loss.of_size(weights.sum()))
    distinct = draws.take(first, axis=1), incidence.select(first)
    return Problem(*distinct, weights, loss, max_clusters, rounding), twins


def cluster_costs(problem: Problem, table: csr_array, sizes: NDArray) -> NDArray:
    """Each cluster's share of the loss summed over draws, less what no partition can change."""
    shared = reduce_rows(np.add, table, problem.loss.of_size(table.data))
    return len(problem.draws) * problem.loss.of_size(sizes) - 2 * shared


def make_candidate(problem: Problem, labels: NDArray, table: csr_array) -> Candidate:
    sizes = np.bincount(labels, problem.weights, table.shape[0])
    if not sizes.all():
        used = sizes > 0
        labels, table, sizes = (np.cumsum(used) - 1)[labels], table[used], sizes[used]
    return Candidate(labels, table, sizes, cluster_costs(problem, table, sizes))


def evaluate(problem: Problem, labels: NDArray) -> Candidate:
    """The candidate of any labels. Clusters beyond the limit, the smallest, join the last that is allowed."""
    labels = np.minimum(by_falling_size(labels, problem.weights), problem.max_clusters - 1)
    return make_candidate(problem, labels, problem.incidence.table(indicator(labels, problem.weights)))


def improves(problem: Problem, new: Candidate, old: Candidate) -> bool:
    return bool(new.costs.sum() < old.costs.sum() - problem.tolerance)


def ties(problem: Problem, state: Candidate, other: Candidate | None) -> bool:
    return other is not None and bool(abs(state.costs.sum() - other.costs.sum()) <= problem.tolerance)
