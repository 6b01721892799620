"""One partition per time from the label draws, and each subject's probability of its clusters. NumPy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax import partitions
from bmmjax.partitions.agreement import cross_tables
from bmmjax.partitions.support import supported_partition


class Estimate(NamedTuple):
    """Of one time. Clusters are numbered from 0 by falling size."""

    labels: NDArray
    probabilities: NDArray  # (subjects, clusters)
    shares: NDArray  # (kept draws, K, clusters): how each component's visits are shared among the clusters


def normalise(weights: NDArray) -> NDArray:
    """Probabilities along the last axis. Without any weight they are equal."""
    weights = weights + 1e-300
    return weights / weights.sum(axis=-1, keepdims=True)


def estimate(draws: NDArray, seen: NDArray, kept: NDArray, n_components: int) -> Estimate:
    """From (draws, subjects) labels. Only the subjects who were `seen` shape the clusters.

    Each of the others follows the seen subjects with whom the draws put it. `shares` are of the `kept` draws.
    """
    seen_labels = supported_partition(draws[:, seen])
    tables = cross_tables(draws[:, seen], seen_labels, (n_components, seen_labels.max() + 1))
    shares = tables / np.maximum(tables.sum(axis=-1, keepdims=True), 1)
    probabilities = np.empty((len(seen), seen_labels.max() + 1))
    probabilities[seen] = partitions.membership(seen_labels, draws[:, seen])
    absent = (share[labels] for share, labels in zip(shares, draws[:, ~seen], strict=True))
    probabilities[~seen] = normalise(sum(absent))  # type: ignore[arg-type]
    labels = probabilities.argmax(axis=1)
    labels[seen] = seen_labels
    return Estimate(labels, probabilities, shares[kept])
