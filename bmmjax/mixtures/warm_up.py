"""What gets a chain near the posterior quickly: its first labels, and merges that only warm-up may make."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax.mixtures.kernels.base import Arrays, ConjugateKernel
from bmmjax.mixtures.partition import Partition, regroup
from bmmjax.mixtures.rows import Rows, spaced_rows


def _clump_widths(points: NDArray) -> NDArray:
    """The inverse of each column's typical density: about 3 for a standard normal, and less for clumps."""
    gap = max(1, round(np.sqrt(len(points)) / 2))
    ordered = np.sort(points, axis=0)
    return np.maximum(np.median(np.roll(ordered, -gap, axis=0) - ordered, axis=0) * len(points) / gap, 0.3)


def initial_labels(generator: np.random.Generator, rows: Rows, n_clusters: int) -> NDArray:
    """Each row's nearest of `n_clusters` random rows, each of them probably far from those before it."""
    candidates = processes.concatenate(spaced_rows(rows))
    # Columns with clumps count for more than those of pure noise.
    widths = _clump_widths(candidates)
    candidates = candidates / widths
    centres, nearest = np.empty((n_clusters, candidates.shape[1])), np.full(len(candidates), 1e100)
    for centre in centres:
        centre[:] = candidates[np.argmax(nearest**2 / generator.standard_exponential(len(nearest)))]
        nearest = np.minimum(nearest, ((candidates - centre) ** 2).sum(1))
    offsets = (centres**2).sum(1, keepdims=True) / 2
    return np.array([np.argmax((centres / widths) @ x - offsets, axis=0) for x in rows.values])


def merge_duplicates(kernel: ConjugateKernel, hyper: Arrays, partition: Partition) -> Partition:
    """Merge clusters that are each other's best match and more probable as one. For warm-up only.

    Split-merge rarely joins two clusters that overlap. It does split what this joins by mistake.
    """
    sizes, labels = partition.counts.sum(0), jnp.arange(len(partition.statistics))

    def score(statistics: Array, size: Array) -> Array:
        return kernel.log_marginal(statistics, hyper) + gammaln(jnp.maximum(size, 1))

    def with_each(k: Array) -> Array:
        statistics = partition.statistics
        return lax.cond(
            sizes[k] > 0, lambda: score(statistics[k] + statistics, sizes[k] + sizes), lambda: alone
        )

    alone = score(partition.statistics, sizes)
    together = lax.map(with_each, labels)
    is_pair = (sizes > 0) & (sizes[:, None] > 0) & (labels != labels[:, None])
    gain = jnp.where(is_pair, together - alone - alone[:, None], -jnp.inf)
    best = gain.argmax(1)
    merges = (best[best] == labels) & (gain.max(1) > 0)
    return regroup(partition, jnp.where(merges, jnp.minimum(best, labels), labels), len(labels))
