"""A point estimate whose every cluster is in most of the draws."""

import numpy as np
from numpy.typing import NDArray

from bmmjax.partitions.agreement import cross_tables
from bmmjax.partitions.distances import expected_loss
from bmmjax.partitions.items import membership
from bmmjax.partitions.labels import by_falling_size
from bmmjax.partitions.search import point_estimate

_DRAWS_TRIED = 20


def _support(labels: NDArray, draws: NDArray) -> NDArray:
    """The share of draws in which each cluster and some drawn one are each other's largest part."""
    shape = int(draws.max()) + 1, labels.max() + 1
    tables = np.concatenate([cross_tables(draw[None], labels, shape) for draw in draws])
    home = tables.argmax(axis=1)
    return (np.take_along_axis(tables.argmax(axis=2), home, 1) == np.arange(labels.max() + 1)).mean(axis=0)


def supported_partition(draws: NDArray) -> NDArray:
    """The partition of least expected variation of information, without clusters that most draws lack.

    That loss hedges on items that lie between two clusters by setting them apart. Here they join their
    likeliest other cluster.
    """
    labels = point_estimate(draws)
    support = _support(labels, draws)
    is_firm = support >= min(0.5, support.max())
    if is_firm.all():
        return labels
    likeliest = np.where(is_firm, membership(labels, draws), -1).argmax(axis=1)
    return by_falling_size(np.where(is_firm[labels], labels, likeliest))


def partition_into(draws: NDArray, n_clusters: int) -> NDArray:
    """A point estimate with `n_clusters`, or with as nearly that many as any draw has."""
    if (labels := supported_partition(draws)).max() + 1 == n_clusters:
        return labels
    misfit = np.abs([np.count_nonzero(np.bincount(draw)) - n_clusters for draw in draws])
    candidates = draws[misfit == misfit.min()]
    tried = candidates[:: -(-len(candidates) // _DRAWS_TRIED)]
    labels = by_falling_size(min(tried, key=lambda draw: expected_loss(draw, draws)))
    likeliest = membership(labels, draws).argmax(axis=1)
    return by_falling_size(likeliest) if len(np.unique(likeliest)) == labels.max() + 1 else labels
