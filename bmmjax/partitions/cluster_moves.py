"""Moves of whole clusters: merges, splits, and the best parts of two partitions."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from bmmjax.partitions.incidence import entry_rows, grouping, indicator, reduce_rows
from bmmjax.partitions.objective import Candidate, Problem, cluster_costs, evaluate, improves, make_candidate

_NEIGHBOURS = 3


def _linked_groups(first: NDArray, second: NDArray, n_nodes: int) -> NDArray:
    links = csr_array((np.ones(len(first)), (first, second)), shape=(n_nodes, n_nodes))
    return connected_components(links, directed=False)[1]


def _neighbours(state: Candidate) -> NDArray:
    """Pairs of clusters whose items often share a block, a few for each cluster, with the closest first."""
    together = state.table @ state.table.T
    first, second = entry_rows(together), together.indices
    closeness = np.where(first == second, 0, together.data / (state.sizes[first] * state.sizes[second]))
    order = np.lexsort((second, -closeness, first))
    near = order[(np.arange(len(order)) - together.indptr[first] < _NEIGHBOURS) & (closeness[order] > 0)]
    pairs = np.sort(np.column_stack([first[near], second[near]]), axis=1)
    _, distinct = np.unique(pairs[:, 0] * len(state.sizes) + pairs[:, 1], return_index=True)
    return pairs[distinct[np.argsort(-closeness[near[distinct]], kind="stable")]]


def _merged(problem: Problem, state: Candidate, groups: NDArray) -> Candidate:
    return make_candidate(problem, groups[state.labels], indicator(groups) @ state.table)


def merge_pairs(problem: Problem, state: Candidate) -> Candidate:
    """Merge the neighbours that gain most by it. Disjoint pairs do not affect each other's gains."""
    pairs = _neighbours(state)
    rows, n_clusters = np.repeat(np.arange(len(pairs)), 2), len(state.sizes)
    both = grouping(rows, pairs.ravel(), np.ones(pairs.size), (len(pairs), n_clusters))
    gains = both @ state.costs - cluster_costs(problem, both @ state.table, both @ state.sizes)
    groups, taken = np.arange(n_clusters), np.zeros(n_clusters, bool)
    for pair in pairs[np.argsort(-gains, kind="stable")[: (gains > problem.tolerance).sum()]]:
        if not taken[pair].any():
            groups[pair[1]], taken[pair] = pair[0], True
    return _merged(problem, state, groups) if taken.any() else state


def random_merge(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    """Merge along some close links, whatever it costs: VI can gain by a chain when no pair in it does."""
    pairs = _neighbours(state)
    count = int((len(pairs) + 1) ** rng.random())
    pairs = pairs[np.argsort(np.arange(1, len(pairs) + 1) * rng.exponential(size=len(pairs)))[:count]]
    return _merged(problem, state, _linked_groups(pairs[:, 0], pairs[:, 1], len(state.sizes)))


def _cut_all(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    """Cut each cluster along a block, favouring even cuts, and ignoring the limit on clusters."""
    table, block_draw = state.table.sorted_indices(), problem.incidence.block_draw
    cluster, of_size = entry_rows(table), problem.loss.of_size
    sizes = state.sizes[cluster]
    evenness = of_size(sizes) - of_size(table.data) - of_size(sizes - table.data)
    priority = evenness * rng.exponential(size=len(problem.draws))[block_draw[table.indices]] ** -0.5
    winners = np.flatnonzero(priority == reduce_rows(np.maximum, table, priority)[cluster])
    block = table.indices[winners[np.unique(cluster[winners], return_index=True)[1]]]
    draw = block_draw[block]
    label = block - problem.incidence.first_block[draw]
    inside = problem.draws[draw[state.labels], np.arange(len(state.labels))] == label[state.labels]
    return evaluate(problem._replace(max_clusters=2 * len(state.sizes)), 2 * state.labels + inside)


def _cut_best(problem: Problem, state: Candidate, halves: Candidate, gains: NDArray, count: int) -> Candidate:
    """Make the `count` best cuts. At the limit on clusters, a new half displaces the smallest cluster."""
    cut = np.argsort(np.argsort(-gains, kind="stable")) < count
    return evaluate(problem, np.where(cut[state.labels], len(state.sizes) + halves.labels, state.labels))


def _cut_gains(state: Candidate, halves: Candidate) -> NDArray:
    parent = np.empty(len(halves.sizes), np.intp)
    parent[halves.labels] = state.labels
    return state.costs - np.bincount(parent, halves.costs)


def split_clusters(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    """Try one cut of each cluster, and make those that gain."""
    halves = _cut_all(problem, state, rng)
    gains = _cut_gains(state, halves)
    count = int((gains > problem.tolerance).sum())
    trial = _cut_best(problem, state, halves, gains, count) if count else state
    return trial if improves(problem, trial, state) else state


def random_split(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    """Make the cuts that cost least for their size, as they may gain once items have moved."""
    halves = _cut_all(problem, state, rng)
    gains = _cut_gains(state, halves) / np.maximum(problem.loss.of_size(state.sizes), 1)
    # The smallest clusters are left whole: they come and go by item moves.
    large = state.sizes >= state.sizes.mean() / 4
    room = max(problem.max_clusters - large.sum(), rng.integers(1, 2 + large.sum() // 8))
    return _cut_best(problem, state, halves, np.where(large, gains, -np.inf), min(room, large.sum()))


def recombine(problem: Problem, best: Candidate, trial: Candidate) -> Candidate:
    """Take `trial` on every set of items that both treat as whole clusters and that it divides better."""
    n_best = len(best.sizes)
    region = _linked_groups(best.labels, n_best + trial.labels, n_best + len(trial.sizes))
    better = np.bincount(region, np.concatenate([best.costs, -trial.costs])) > problem.tolerance
    if not better.any():
        return best
    mixed = evaluate(problem, np.where(better[region[best.labels]], n_best + trial.labels, best.labels))
    # The mix can exceed the limit on clusters, and then be worse than either.
    winner = trial if improves(problem, trial, mixed) else mixed
    return winner if improves(problem, winner, best) else best
