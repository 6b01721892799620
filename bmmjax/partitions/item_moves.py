"""Moves of items between clusters: single items, many at a time, and groups that cross a border together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bmmjax.partitions.incidence import Incidence, grouping, with_data
from bmmjax.partitions.labels import small_spans
from bmmjax.partitions.objective import (
    Candidate,
    Problem,
    cluster_costs,
    evaluate,
    improves,
    make_candidate,
    ties,
)

_FEWEST_WATCHED = 64
_MOST_DENSE_ENTRIES = 2**23
_MOST_QUEUED = 64


class Moves(NamedTuple):
    """A target beyond the last cluster is a new one."""

    items: NDArray
    targets: NDArray


def best_targets(
    problem: Problem, state: Candidate, incidence: Incidence, labels: NDArray
) -> tuple[NDArray, NDArray]:
    """Each item's best other cluster, and the fall in cost if it alone went there. −1 is a new cluster."""
    loss, n_draws, counts = problem.loss, len(problem.draws), state.table.data
    joining = incidence.by_part(with_data(state.table, 2 * loss.increment(counts)))
    crowding = n_draws * loss.increment(state.sizes)
    targets, (best, present) = np.empty(len(labels), np.intp), np.empty((2, len(labels)))
    row_spans = small_spans(len(labels), len(state.sizes))
    for some in row_spans:
        scores = (incidence.select(some) if len(row_spans) > 1 else incidence).totals(joining)
        scores -= crowding
        rows = np.arange(len(scores))
        present[some], scores[rows, labels[some]] = scores[rows, labels[some]], -np.inf
        targets[some] = scores.argmax(axis=1)
        best[some] = scores[rows, targets[some]]
    if len(state.sizes) < problem.max_clusters:
        targets[best < 0], best = -1, np.maximum(best, 0)
    # The score of an item's present cluster must not count the item itself.
    if loss.curvature is not None:
        return targets, best - present + n_draws * loss.curvature
    staying = incidence.by_part(with_data(state.table, 2 * loss.increment(counts - 1)))
    crowding = n_draws * loss.increment(state.sizes - 1)
    return targets, best - incidence.totals_at_labels(staying, labels) + crowding[labels]


def _gaining(problem: Problem, state: Candidate, items: NDArray, targets: NDArray, gains: NDArray) -> Moves:
    """The moves that gain, the best first, with as many new clusters as the limit allows."""
    chosen = np.flatnonzero(gains > problem.tolerance)
    chosen = chosen[np.argsort(-gains[chosen], kind="stable")]
    opens = targets[chosen] < 0
    targets = np.where(opens, len(state.sizes) + np.cumsum(opens) - 1, targets[chosen])
    allowed = targets < problem.max_clusters
    return Moves(items[chosen[allowed]], targets[allowed])


def _with_new_clusters(table: csr_array, moves: Moves) -> csr_array:
    """The table with an empty row for each new cluster."""
    extra = max(0, moves.targets.max() + 1 - table.shape[0])
    starts = np.append(table.indptr, np.repeat(table.indptr[-1], extra))
    return csr_array((table.data, table.indices, starts), shape=(table.shape[0] + extra, table.shape[1]))


def moved(problem: Problem, state: Candidate, moves: Moves) -> Candidate:
    """Update the table by the rows of the movers alone. `state` itself comes back if that gains nothing."""
    if not len(moves.items):
        return state
    labels, weights = state.labels.copy(), problem.weights[moves.items]
    table = _with_new_clusters(state.table, moves)
    labels[moves.items] = moves.targets
    change = grouping(
        np.concatenate([moves.targets, state.labels[moves.items]]),
        np.tile(moves.items, 2),
        np.concatenate([weights, -weights]),
        (table.shape[0], len(labels)),
    )
    trial = make_candidate(problem, labels, table + problem.incidence.table(change))
    return trial if improves(problem, trial, state) else state


def _gaining_in_turn(problem: Problem, state: Candidate, moves: Moves) -> Moves:
    """The moves that still gain when they are made one after another, on a dense copy of their clusters."""
    table, of_size, n_draws = _with_new_clusters(state.table, moves), problem.loss.of_size, len(problem.draws)
    if table.shape[0] * table.shape[1] > _MOST_DENSE_ENTRIES:
        moves = Moves(*(part[: 1 + _MOST_DENSE_ENTRIES // (2 * table.shape[1])] for part in moves))
    clusters, ends = np.unique([state.labels[moves.items], moves.targets], return_inverse=True)
    # A cluster's size goes in a last column, as if of one more block that holds every item.
    counts = np.column_stack(
        [table[clusters].toarray(), np.bincount(state.labels, problem.weights, table.shape[0])[clusters]]
    )
    offsets, counts = ends.T[:, :, None] * counts.shape[1], counts.ravel()
    blocks = np.full((1, n_draws + 1), table.shape[1])
    multipliers, direction = np.append(np.full(n_draws, 2.0), -n_draws), np.array([[-1.0], [1.0]])
    kept = np.zeros(len(moves.items), bool)
    for turn, item in enumerate(moves.items):
        blocks[0, :-1] = problem.incidence.first_block + problem.draws[:, item]
        entries = offsets[turn] + blocks
        before = counts.take(entries)
        after = before + problem.weights[item] * direction
        if ((of_size(after) - of_size(before)) @ multipliers).sum() > problem.tolerance:
            counts[entries], kept[turn] = after, True
    return Moves(moves.items[kept], moves.targets[kept])


def move_items(problem: Problem, state: Candidate, known: Candidate | None) -> tuple[Candidate, int]:
    """Descend until no single item gains by moving, or back to `known`, and count the passes.

    All gaining moves are made at once, until they undo each other. From then on they are tried in turn.
    After a pass over all items, only those that are nearest to moving are watched until they settle.
    """
    everyone = np.arange(len(state.labels))
    watched, incidence, clashing, n_passes = everyone, problem.incidence, False, 0
    while not ties(problem, state, known):
        targets, gains = best_targets(problem, state, incidence, state.labels[watched])
        previous, moves, n_passes = state, _gaining(problem, state, watched, targets, gains), n_passes + 1
        if not clashing:
            state = moved(problem, state, moves)
        if state is previous and len(moves.items):
            state, clashing = moved(problem, state, _gaining_in_turn(problem, state, moves)), True
        n_near = max(_FEWEST_WATCHED, len(everyone) // 10, 3 * len(moves.items))
        if state is previous:
            if watched is everyone:
                break
            watched, incidence = everyone, problem.incidence
        elif watched is everyone and 2 * n_near < len(everyone):
            watched = np.argsort(-gains, kind="stable")[:n_near]
            incidence = incidence.select(watched)
    return state, n_passes


def shift_border(problem: Problem, state: Candidate) -> Candidate:
    """Move a group of similar items across a border, which can gain where no single item does.

    The items that are nearest to moving queue at their borders, and the best front of any queue crosses.
    """
    targets, gains = best_targets(problem, state, problem.incidence, state.labels)
    items = np.argsort(-gains, kind="stable")[: min(_MOST_QUEUED, 4 + len(gains) // 8)]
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
    """Give some clusters the items that are nearest to joining them, whatever it costs."""
    targets, gains = best_targets(problem, state, problem.incidence, state.labels)
    labels, nearest = state.labels.copy(), np.argsort(-gains, kind="stable")
    for cluster in rng.permutation(len(state.sizes))[: 1 + len(state.sizes) // 4]:
        count = 2 + int(state.sizes[cluster] * rng.uniform(0, 0.25))
        labels[nearest[targets[nearest] == cluster][:count]] = cluster
    return evaluate(problem, labels)
