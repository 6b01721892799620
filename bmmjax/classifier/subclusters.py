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
from bmmjax.mixtures.kernels.base import Arrays, ConjugateKernel
from bmmjax.partitions.labels import by_falling_size


@functools.partial(jax.jit, static_argnames="kernel")
def _log_marginal(statistics: Array, hyper: Arrays, kernel: ConjugateKernel) -> Array:
    return kernel.log_marginal(statistics, hyper)


def _merge(
    kernel: ConjugateKernel, hyper: dict[str, NDArray], statistics: NDArray, sizes: NDArray
) -> NDArray:
    """Each component's destination. Partitions have the prior of a Dirichlet process of concentration 1."""
    statistics, sizes, labels = statistics.copy(), sizes.copy(), np.arange(len(sizes))

    def score(extra: NDArray | float = 0.0, size: float = 0.0) -> NDArray:
        """What each component adds to the log-posterior, once it has taken in `size` more rows."""
        log_prior = gammaln(np.maximum(sizes + size, 1))
        return np.array(_log_marginal(statistics + extra, hyper, kernel)) + log_prior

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
    """Each component's sub-cluster, as (classes, components). A class numbers them by falling size."""
    statistics, hyper, _ = mixtures.draw(-1)
    merged = [_merge(mixtures.kernel, hyper, *of_class) for of_class in zip(statistics, sizes, strict=True)]
    return np.array(list(map(by_falling_size, merged, sizes)))
