"""How firmly each item belongs to the clusters of a partition."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from bmmjax.partitions.incidence import Comparison, compare, entry_rows, with_data


def _is_largest(values: NDArray, groups: NDArray) -> NDArray:
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, groups, values)
    return values == largest[groups]


def _block_shares(comparison: Comparison) -> csr_array | NDArray:
    """The share of each block that stands for each cluster. Ties all count, so no label's name matters."""
    table, incidence = comparison.table, comparison.incidence
    cluster_and_draw = entry_rows(table) * len(comparison.draws) + incidence.block_draw[table.indices]
    matched = table.data * (
        _is_largest(table.data, table.indices) | _is_largest(table.data, cluster_and_draw)
    )
    return incidence.by_part(with_data(table, matched / np.bincount(table.indices, matched)[table.indices]))


def membership(labels: ArrayLike, draws: ArrayLike) -> NDArray:
    """Items × clusters: the probability that an item belongs to each cluster of `labels`, in sorted order.

    A drawn cluster c stands for the cluster that supplies most of its items, and for any cluster that has
    more items in c than anywhere else in that draw. If it stands for several, as after a merge, it is
    shared: w(c, k) ∝ |c ∩ k| among them. Entry (i, k) is the mean over draws of w(c, k) for the c that
    holds item i. Where draws differ from `labels` by a minority of strays, this is the share of draws
    that put i in k once their labels are aligned.

    >>> membership([0, 0, 0, 1, 1], [[0, 0, 0, 1, 1], [7, 7, 3, 3, 3]])[1:4]
    array([[1. , 0. ],
           [0.5, 0.5],
           [0. , 1. ]])
    """
    comparison = compare(labels, draws)
    totals = comparison.incidence.totals(_block_shares(comparison))
    np.maximum(totals, 0, out=totals)  # strays are subtracted, which can round below 0
    totals /= totals.sum(axis=1, keepdims=True)
    return totals


def item_uncertainty(labels: ArrayLike, draws: ArrayLike) -> NDArray:
    """For each item i, 1 − membership[i, labels[i]]: the probability that it belongs to another cluster.

    >>> item_uncertainty([0, 0, 0, 1, 1], [[0, 0, 0, 1, 1], [7, 7, 3, 3, 3]])
    array([0. , 0. , 0.5, 0. , 0. ])
    """
    comparison = compare(labels, draws)
    agreeing = comparison.incidence.totals_at_labels(_block_shares(comparison), comparison.labels)
    return np.clip(1 - agreeing / len(comparison.draws), 0, 1)
