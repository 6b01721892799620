"""Moves of the border between two clusters. Like items can gain by crossing together, though not alone."""

import numpy as np
from scipy.sparse import csr_array

from bmmjax.partitions.incidence import grouping
from bmmjax.partitions.item_moves import Moves, best_targets, moved
from bmmjax.partitions.objective import Candidate, Problem, cluster_costs, evaluate

_NEAREST = 64


def shift_border(problem: Problem, state: Candidate) -> Candidate:
    """Queue the items nearest to moving at their borders, and let the best front of a queue cross."""
    targets, gains = best_targets(problem, state, problem.incidence, state.labels)
    items = np.argsort(-gains, kind="stable")[: min(_NEAREST, 4 + len(gains) // 8)]
    items = items[(targets[items] >= 0) & np.isfinite(gains[items])]
    if not len(items):
        return state
    sources, targets, weights = state.labels[items], targets[items], problem.weights[items]
    border = sources * len(state.sizes) + targets
    fronts = np.tril(border[:, None] == border)
    each = grouping(np.arange(len(items)), items, weights, (len(items), len(gains)))
    crossing, counts = csr_array(fronts.astype(float)) @ problem.incidence.table(each), fronts @ weights
    change = sum(
        cluster_costs(problem, state.table[side] + sign * crossing, state.sizes[side] + sign * counts)
        - state.costs[side]
        for side, sign in ((sources, -1), (targets, 1))
    )
    front = fronts[np.argmin(change)]
    return moved(problem, state, Moves(items[front], targets[front]))


def random_push(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    """Hand some clusters the items nearest to joining them, whatever it costs."""
    targets, gains = best_targets(problem, state, problem.incidence, state.labels)
    labels, nearest = state.labels.copy(), np.argsort(-gains, kind="stable")
    for cluster in rng.permutation(len(state.sizes))[: 1 + len(state.sizes) // 4]:
        count = 2 + int(state.sizes[cluster] * rng.uniform(0, 0.25))
        labels[nearest[targets[nearest] == cluster][:count]] = cluster
    return evaluate(problem, labels)
