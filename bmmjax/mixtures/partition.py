"""Rows' labels, together with each label's sufficient statistics and counts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics import shards
from bmmjax.mixtures.kernels.base import Kernel
from bmmjax.mixtures.rows import Rows


class Partition(NamedTuple):
    labels: Array  # (blocks, rows)
    statistics: Array  # (K, features)
    counts: Array  # (groups, K)


def sum_rows(features: Array, index: Array, size: int) -> Array:
    """(size, features). A row whose index is `size` is left out."""

    def by_scatter() -> Array:
        return jax.ops.segment_sum(features.T, index, size + 1, mode="promise_in_bounds")[:size]

    # An accelerator's threads would queue for the few sums.
    return lax.platform_dependent(
        cpu=by_scatter, default=lambda: jax.nn.one_hot(index, size, dtype=features.dtype).T @ features.T
    )


def count_rows(rows: Rows, labels: Array, n_groups: int, size: int) -> Array:
    index = (rows.group * size + labels).ravel()
    counts = jnp.zeros(n_groups * size).at[index].add(rows.valid.ravel(), mode="promise_in_bounds")
    return shards.total(counts.reshape(-1, size))


def summarise(kernel: Kernel, rows: Rows, labels: Array, n_groups: int, n_components: int) -> Partition:
    def add_block(index: Array, total: Array) -> Array:
        own = jnp.where(rows.valid[index], labels[index], n_components)
        return total + sum_rows(kernel.features(rows.block(index)), own, n_components)

    statistics = lax.fori_loop(0, len(labels), add_block, jnp.zeros((n_components, kernel.n_features)))
    return Partition(labels, shards.total(statistics), count_rows(rows, labels, n_groups, n_components))


def regroup(partition: Partition, destination: Array, n_components: int) -> Partition:
    """Move each label's rows to its `destination`."""
    labels, statistics, counts = partition
    move = functools.partial(jax.ops.segment_sum, segment_ids=destination, num_segments=n_components)
    return Partition(destination[labels].astype(labels.dtype), move(statistics), move(counts.T).T)
