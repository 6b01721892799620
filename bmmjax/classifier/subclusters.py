"""The sub-clusters of a class.

A short chain describes a class by more components than it has modes, which suits prediction. Its last
partition is therefore merged, a pair at a time, and the most probable of those partitions is kept.
"""

import functools

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import gammaln

from bmmjax.classifier.class_mixtures import ClassMixtures
from bmmjax.mixtures.kernels.base import Arrays, Kernel


@functools.partial(jax.jit, static_argnames="kernel")
def _log_marginal(statistics: Array, hyper: Arrays, kernel: Kernel) -> Array:
    return kernel.log_marginal(statistics, hyper)


def _merge(kernel: Kernel, statistics: NDArray, hyper: dict[str, NDArray], sizes: NDArray) -> NDArray:
    """Each component's destination. Partitions have the prior of a Dirichlet process of concentration 1."""
    statistics, sizes, labels = statistics.copy(), sizes.copy(), np.arange(len(sizes))

    def score(extra: NDArray | float = 0.0, size: float = 0.0) -> NDArray:
        return np.array(_log_marginal(statistics + extra, hyper, kernel)) + gammaln(
            np.maximum(sizes + size, 1)
        )

    alone, together = score(), np.zeros((len(sizes),) * 2)
    for label in np.flatnonzero(sizes):
        together[label] = score(statistics[label], sizes[label])
    best, gain = labels, 0.0  # the gain is counted from the best partition so far
    while np.count_nonzero(sizes) > 1:
        gains = np.where(np.tril(np.outer(sizes, sizes), -1) > 0, together - alone - alone[:, None], -np.inf)
        gone, kept = np.unravel_index(gains.argmax(), gains.shape)
        statistics[kept] += statistics[gone]
        sizes[kept], sizes[gone], alone[kept] = sizes[kept] + sizes[gone], 0, together[gone, kept]
        together[kept] = together[:, kept] = score(statistics[kept], sizes[kept])
        labels, gain = np.where(labels == gone, kept, labels), gain + gains[gone, kept]
        if gain > 0:
            best, gain = labels, 0.0
    return best


def subcluster_of_components(mixtures: ClassMixtures, sizes: NDArray) -> NDArray:
    """For `sizes` of (classes, components), their sub-clusters, from 0 by falling size in each class."""
    statistics, hyper, _ = mixtures.draw(-1)
    result = []
    for own, own_sizes in zip(statistics, sizes, strict=True):
        merged = _merge(mixtures.kernel, own, hyper, own_sizes)
        order = np.argsort(-np.bincount(merged, own_sizes, len(merged)), kind="stable")
        result.append(np.argsort(order)[merged])
    return np.array(result)
