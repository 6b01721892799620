"""Moves of single items, many at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bmmjax.partitions.incidence import Incidence, grouping, with_data
from bmmjax.partitions.labels import chunks
from bmmjax.partitions.objective import Candidate, Problem, improves, make_candidate, ties

_FEWEST_WATCHED = 64
_MOST_DENSE_CELLS = 2**23


class Moves(NamedTuple):
    """A target beyond the last cluster is a new one."""

    items: NDArray
    targets: NDArray


def best_targets(
    problem: Problem, state: Candidate, incidence: Incidence, labels: NDArray
) -> tuple[NDArray, NDArray]:
    """Each item's best other cluster, and the fall in cost if it alone went there. −1 is a new cluster."""
    loss, n_draws, counts = problem.loss, len(problem.draws), state.table.data
    joining = incidence.by_part(with_data(state.table, 2 * loss.step(counts)))
    crowding = n_draws * loss.step(state.sizes)
    targets, (other, own) = np.empty(len(labels), np.intp), np.empty((2, len(labels)))
    pieces = chunks(len(labels), len(state.sizes))
    for some in pieces:
        scores = (incidence.select(some) if len(pieces) > 1 else incidence).totals(joining)
        scores -= crowding
        rows = np.arange(len(scores))
        own[some], scores[rows, labels[some]] = scores[rows, labels[some]], -np.inf
        targets[some] = scores.argmax(axis=1)
        other[some] = scores[rows, targets[some]]
    if len(state.sizes) < problem.max_clusters:
        targets[other < 0], other = -1, np.maximum(other, 0)
    # The score of an item's own cluster must not count the item itself.
    if loss.curvature is not None:
        return targets, other - own + n_draws * loss.curvature
    staying = incidence.by_part(with_data(state.table, 2 * loss.step(counts - 1)))
    return targets, other - incidence.own_totals(staying, labels) + n_draws * loss.step(state.sizes - 1)[
        labels
    ]


def _gaining(problem: Problem, state: Candidate, items: NDArray, targets: NDArray, gains: NDArray) -> Moves:
    """The moves that gain, the best first, with as many new clusters as the limit allows."""
    chosen = np.flatnonzero(gains > problem.tolerance)
    chosen = chosen[np.argsort(-gains[chosen], kind="stable")]
    opens = targets[chosen] < 0
    targets = np.where(opens, len(state.sizes) + np.cumsum(opens) - 1, targets[chosen])
    allowed = targets < problem.max_clusters
    return Moves(items[chosen[allowed]], targets[allowed])


def _padded(table: csr_array, moves: Moves) -> csr_array:
    """The table with an empty row for each new cluster."""
    extra = max(0, moves.targets.max() + 1 - table.shape[0])
    starts = np.append(table.indptr, np.repeat(table.indptr[-1], extra))
    return csr_array((table.data, table.indices, starts), shape=(table.shape[0] + extra, table.shape[1]))


def moved(problem: Problem, state: Candidate, moves: Moves) -> Candidate:
    """Update the table by the rows of the movers alone. `state` itself comes back if that gains nothing."""
    if not len(moves.items):
        return state
    labels, table, weights = state.labels.copy(), _padded(state.table, moves), problem.weights[moves.items]
    labels[moves.items] = moves.targets
    change = grouping(
        np.concatenate([moves.targets, state.labels[moves.items]]),
        np.tile(moves.items, 2),
        np.concatenate([weights, -weights]),
        (table.shape[0], len(labels)),
    )
    trial = make_candidate(problem, labels, table + problem.incidence.table(change))
    return trial if improves(problem, trial, state) else state


def _sifted(problem: Problem, state: Candidate, moves: Moves) -> Moves:
    """Play the moves in turn on a dense copy of their clusters, and keep those that still gain."""
    table, term, n_draws = _padded(state.table, moves), problem.loss.term, len(problem.draws)
    if table.shape[0] * table.shape[1] > _MOST_DENSE_CELLS:
        moves = Moves(*(part[: 1 + _MOST_DENSE_CELLS // (2 * table.shape[1])] for part in moves))
    clusters, ends = np.unique([state.labels[moves.items], moves.targets], return_inverse=True)
    # A cluster's size goes in a last column, as if of one more block that holds every item.
    counts = np.column_stack(
        [table[clusters].toarray(), np.bincount(state.labels, problem.weights, table.shape[0])[clusters]]
    )
    offsets, counts = ends.T[:, :, None] * counts.shape[1], counts.ravel()
    blocks = np.full((1, n_draws + 1), table.shape[1])
    worth, direction = np.append(np.full(n_draws, 2.0), -n_draws), np.array([[-1.0], [1.0]])
    kept = np.zeros(len(moves.items), bool)
    for turn, item in enumerate(moves.items):
        blocks[0, :-1] = problem.incidence.first_block + problem.draws[:, item]
        cells = offsets[turn] + blocks
        before = counts.take(cells)
        after = before + problem.weights[item] * direction
        if ((term(after) - term(before)) @ worth).sum() > problem.tolerance:
            counts[cells], kept[turn] = after, True
    return Moves(moves.items[kept], moves.targets[kept])


def move_items(problem: Problem, state: Candidate, known: Candidate | None) -> tuple[Candidate, int]:
    """Descend until no single item gains by moving, or back to `known`, and count the passes.

    All gaining moves are made at once, until they undo each other; from then on they are sifted. After
    a pass over all items, only those nearest to moving are watched until they settle.
    """
    everyone = np.arange(len(state.labels))
    watched, incidence, clashing, n_passes = everyone, problem.incidence, False, 0
    while not ties(problem, state, known):
        targets, gains = best_targets(problem, state, incidence, state.labels[watched])
        previous, moves, n_passes = state, _gaining(problem, state, watched, targets, gains), n_passes + 1
        if not clashing:
            state = moved(problem, state, moves)
        if state is previous and len(moves.items):
            state, clashing = moved(problem, state, _sifted(problem, state, moves)), True
        n_near = max(_FEWEST_WATCHED, len(everyone) // 10, 3 * len(moves.items))
        if state is previous:
            if watched is everyone:
                break
            watched, incidence = everyone, problem.incidence
        elif watched is everyone and 2 * n_near < len(everyone):
            watched = np.argsort(-gains, kind="stable")[:n_near]
            incidence = incidence.select(watched)
    return state, n_passes
