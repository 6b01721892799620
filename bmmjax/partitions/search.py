"""The search for the partition with the lowest posterior expected loss."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._runtime.options import make_seed, whole_number
from bmmjax.partitions.cluster_moves import merge_pairs, random_merge, random_split, recombine, split_clusters
from bmmjax.partitions.item_moves import move_items, random_push, shift_border
from bmmjax.partitions.labels import by_falling_size, read_draws
from bmmjax.partitions.losses import read_loss
from bmmjax.partitions.objective import Candidate, Problem, evaluate, make_problem, ties

_LOWEST_DEFAULT_LIMIT = 16
_PATIENCE = 10
# The passes over the items that a search may make. Binder's loss has long descents and few deep local
# minima, so restarts gain less.
_PASSES = {"vi": 350, "binder": 100}
# Above this many distinct items, the passes fall in proportion.
_MANY_ITEMS = 2000
_FEWEST_PASSES = 8
# What a round of merges and splits costs, in passes over the items.
_CLUSTER_MOVE_PASSES = 3


def _descend(
    problem: Problem, state: Candidate, known: Candidate | None, rng: np.random.Generator
) -> tuple[Candidate, int]:
    """Descend by item moves, merges and splits until none gains, or back to `known`. Count the passes."""
    total = 0
    while True:
        settled, n_passes = move_items(problem, state, known)
        state, total = settled, total + n_passes + _CLUSTER_MOVE_PASSES
        if ties(problem, state, known):
            return state, total
        while (merged := merge_pairs(problem, state)) is not state:
            state = merged
        if state is settled:
            state = split_clusters(problem, state, rng)
        if state is settled:
            return state, total


def _random_draw(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    return evaluate(problem, problem.draws[rng.integers(len(problem.draws))])


def _explore(problem: Problem, passes: float, patience: int, rng: np.random.Generator) -> Candidate:
    """Perturb the best partition, descend, and keep what is better, until passes or patience run out."""
    best, failures = evaluate(problem, np.zeros(len(problem.weights), np.intp)), 0
    perturbations = itertools.cycle((_random_draw, random_split, random_push, random_merge))
    while passes > 0 and failures < patience:
        trial, used = _descend(problem, next(perturbations)(problem, best, rng), best, rng)
        previous, best = best, best if ties(problem, trial, best) else recombine(problem, best, trial)
        passes, failures = passes - used, failures + 1 if best is previous else 0
    return best


def _polish(problem: Problem, state: Candidate, rng: np.random.Generator) -> Candidate:
    while True:
        settled, _ = _descend(problem, state, None, rng)
        state = shift_border(problem, settled)
        if state is settled:
            return state


def point_estimate(
    draws: ArrayLike,
    loss: str = "vi",
    *,
    max_clusters: int | None = None,
    effort: int = 1,
    random_state: int = 0,
) -> NDArray:
    """The partition a with the lowest posterior expected loss, the mean over draws b of distance(a, b).

    `loss` is "vi" or "binder", as `expected_loss` defines them. Clusters are numbered from 0 by falling
    size, and those of equal size by their first item. There are at most `max_clusters`, by default twice
    as many as in any draw, and at least 16.

    The search is local, with restarts: no move of one item improves its result, which need not be the
    global minimum. `effort` multiplies its length, and `random_state` fixes it.

    >>> point_estimate([[4, 4, 7, 7, 7], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]])
    array([1, 1, 0, 0, 0])
    """
    measure, draws, effort = read_loss(loss), read_draws(draws), whole_number(effort, "effort")
    if max_clusters is None:
        max_clusters = max(_LOWEST_DEFAULT_LIMIT, 2 * (int(draws.max()) + 1))
    rng = np.random.default_rng(make_seed(random_state))
    problem, twins = make_problem(draws, measure, whole_number(max_clusters, "max_clusters"))
    passes = max(_FEWEST_PASSES, _PASSES[loss] * min(1, _MANY_ITEMS / len(problem.weights)))
    best = _explore(problem, effort * passes, effort * _PATIENCE, rng)
    return by_falling_size(_polish(problem, best, rng).labels[twins])
