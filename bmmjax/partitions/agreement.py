"""Summaries of which pairs of items are together."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.shapes import spans
from bmmjax.partitions.incidence import build_incidence
from bmmjax.partitions.labels import check_same_items, read_draws, read_labels, small_spans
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
            " or use membership, which has one column per cluster."
        )
    incidence = build_incidence(draws, draws[-1].astype(np.intp))
    # Single precision holds these counts exactly, and halves the time.
    exact = np.float32 if n_draws < 2**23 else float
    items, result = incidence.items.astype(exact), np.empty((n_items, n_items))
    for some in spans(n_items, _ROWS_AT_ONCE):
        shared = (incidence.parts @ (items[some] @ incidence.parts).T).astype(exact).toarray(order="C")
        result[some.start :, some] = (items[some.start :] @ shared).astype(float) / n_draws
        result[some, some.stop :] = result[some.stop :, some].T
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
    overlaps = np.unique(a * (b.max() + 1) + b, return_counts=True)[1]
    return _indices(np.bincount(a)[None], np.bincount(b)[None], overlaps[None])[0]


def _indices(a_sizes: NDArray, b_sizes: NDArray, overlaps: NDArray) -> list[float]:
    """The adjusted Rand index for each row of the clusters' sizes. Python's integers keep it exact."""
    n_items = a_sizes.sum(axis=1, keepdims=True)
    together = [ordered_pairs(sizes).sum(axis=1) for sizes in (a_sizes, b_sizes, overlaps, n_items)]
    return [
        1.0 if a == b == both else 2 * (both * pairs - a * b) / ((a + b) * pairs - 2 * a * b)
        for a, b, both, pairs in np.transpose(together).astype(int).tolist()
    ]


def cross_tables(a: NDArray, b: NDArray, shape: tuple[int, int]) -> NDArray:
    """(rows, *shape): how many items have each pair of labels, in each row of two (rows, items) arrays."""
    slots = (np.arange(len(a))[:, None] * shape[0] + a) * shape[1] + b
    return np.bincount(slots.ravel(), minlength=len(a) * shape[0] * shape[1]).reshape(-1, *shape)


def paired_adjusted_rand(a: NDArray, b: NDArray) -> NDArray:
    """`adjusted_rand` along the last axis of two stacks of a sampler's labels, which are small numbers."""
    leading, n_items, shape = a.shape[:-1], a.shape[-1], (int(a.max()) + 1, int(b.max()) + 1)
    a, b, values = a.reshape(-1, n_items), b.reshape(-1, n_items), []
    for some in small_spans(len(a), max(n_items, shape[0] * shape[1])):
        tables = cross_tables(a[some], b[some], shape)
        values += _indices(tables.sum(axis=2), tables.sum(axis=1), tables.reshape(len(tables), -1))
    return np.reshape(values, leading)
