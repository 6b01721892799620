"""Rows' labels, together with each label's sufficient statistics and counts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import AnyArray
from bmmjax.mixtures.kernels.base import Block
from bmmjax.mixtures.rows import Rows


class Partition(NamedTuple):
    labels: Array  # (blocks, rows)
    statistics: AnyArray  # (K, statistics), or None unless the kernel is conjugate
    counts: Array  # (groups, K)


def sum_rows(values: Array, index: Array, size: int) -> Array:
    """From (m, rows) to (size, m). A row whose index is `size` is left out."""

    def by_scatter() -> Array:
        return jax.ops.segment_sum(values.T, index, size + 1, mode="promise_in_bounds")[:size]

    # An accelerator's threads would queue for the few sums.
    return lax.platform_dependent(
        cpu=by_scatter, default=lambda: jax.nn.one_hot(index, size, dtype=values.dtype).T @ values.T
    )


def sum_by_component(rows: Rows, labels: Array, size: int, values: Callable[[Block, Array], Array]) -> Array:
    """(size, m): the sums of `values`, which takes a block and its labels and returns (m, rows)."""

    def of_block(index: Array) -> Array:
        component = jnp.where(rows.valid[index], labels[index], size)
        return sum_rows(values(rows.block(index), labels[index]), component, size)

    zeros = jnp.zeros_like(jax.eval_shape(of_block, 0))
    return shards.total(lax.fori_loop(0, len(labels), lambda index, total: total + of_block(index), zeros))


def count_rows(groups: Array, valid: Array, labels: Array, n_groups: int, size: int) -> Array:
    index = (groups * size + labels).ravel()
    counts = jnp.zeros(n_groups * size).at[index].add(valid.ravel(), mode="promise_in_bounds")
    return shards.total(counts.reshape(-1, size))


def summarise(kernel: Any, rows: Rows, labels: Array, n_groups: int, n_components: int) -> Partition:
    statistics = None
    if kernel.is_conjugate:
        statistics = sum_by_component(
            rows, labels, n_components, lambda block, _: kernel.row_statistics(block)
        )
    return Partition(labels, statistics, count_rows(rows.group, rows.valid, labels, n_groups, n_components))


def regroup(partition: Partition, destination: Array, n_components: int) -> Partition:
    """Move each label's rows to its `destination`."""
    labels, statistics, counts = partition
    move = functools.partial(jax.ops.segment_sum, segment_ids=destination, num_segments=n_components)
    return Partition(
        destination[labels].astype(labels.dtype), jax.tree.map(move, statistics), move(counts.T).T
    )
