"""Summaries of which pairs of items are together."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bmmjax.partitions.incidence import build_incidence
from bmmjax.partitions.labels import check_same_items, read_draws, read_labels
from bmmjax.partitions.losses import ordered_pairs

MAX_SIMILARITY_ITEMS = 10_000
_ROWS_AT_ONCE = 64


def similarity(draws: ArrayLike) -> NDArray:
    """The posterior similarity matrix: entry (i, j) is the share of draws with items i and j together.

    It is refused above 10,000 items, where it takes 800 MB.

    >>> similarity([[0, 0, 1], [4, 2, 2]])
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0.5],
           [0. , 0.5, 1. ]])
    """
    draws = read_draws(draws)
    n_draws, n_items = draws.shape
    if n_items > MAX_SIMILARITY_ITEMS:
        raise ValueError(
            f"draws has {n_items:,} items, but similarity takes at most {MAX_SIMILARITY_ITEMS:,}: the matrix"
            f" would need {8e-9 * n_items**2:,.1f} GB. Pass some of the items, as in draws[..., chosen],"
            " or use membership, which has one column a cluster."
        )
    incidence = build_incidence(draws, draws[-1].astype(np.intp))
    singletons, result = sparse.eye_array(n_items, format="csr"), np.empty((n_items, n_items))
    for start in range(0, n_items, _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        result[some] = incidence.totals(incidence.by_part(incidence.table(singletons[some]))).T / n_draws
    return result


def adjusted_rand(a: ArrayLike, b: ArrayLike) -> float:
    """The adjusted Rand index: 1 for the same partition, and 0 on average for unrelated ones.

    Of P pairs of items, let A be together in `a`, B in `b` and C in both. The index is
    (C − AB/P) / ((A + B)/2 − AB/P).

    >>> adjusted_rand([0, 0, 1, 1], [9, 9, 4, 4]), adjusted_rand([0, 0, 1, 1], [0, 1, 0, 1])
    (1.0, -0.5)
    """
    a, b = read_labels(a, "a"), read_labels(b, "b")
    check_same_items(a, b, "a", "b")
    cells = np.unique(a * (b.max() + 1) + b, return_counts=True)[1]
    # Python's integers keep the products exact.
    in_a, in_b, in_both, pairs = (
        int(ordered_pairs(counts).sum())
        for counts in (np.bincount(a), np.bincount(b), cells, np.array(len(a)))
    )
    if in_a == in_b == in_both:
        return 1.0
    return 2 * (in_both * pairs - in_a * in_b) / ((in_a + in_b) * pairs - 2 * in_a * in_b)
