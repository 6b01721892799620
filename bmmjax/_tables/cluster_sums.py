"""Each cluster's size, means, standard deviations and modes, from sums that can be merged."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax._tables.encoding import Encoding


def _sum_by(labels: NDArray, table: NDArray, size: int) -> NDArray:
    return np.reshape([np.bincount(labels, column, size) for column in table.T], (-1, size)).T


class ClusterSums(NamedTuple):
    """The first axis runs over clusters, and the second over numeric columns, or over all levels."""

    sizes: NDArray
    counts: NDArray
    means: NDArray
    squares: NDArray  # about the means
    levels: NDArray

    def merged(self, destination: NDArray, size: int) -> "ClusterSums":
        counts = _sum_by(destination, self.counts, size)
        means = _sum_by(destination, self.counts * self.means, size) / np.where(counts > 0, counts, 1)
        squares = _sum_by(
            destination, self.squares + self.counts * (self.means - means[destination]) ** 2, size
        )
        sizes = np.bincount(destination, self.sizes, size)
        sizes = sizes if (sizes % 1).any() else sizes.astype(int)
        return ClusterSums(sizes, counts, means, squares, _sum_by(destination, self.levels, size))

    def describe(self, encoding: Encoding) -> pd.DataFrame:
        columns: dict[str, Any] = {"size": self.sizes, "share": self.sizes / self.sizes.sum()}
        means = encoding.centre + encoding.scale * np.where(self.counts > 0, self.means, np.nan)
        deviations = encoding.scale * np.sqrt(
            self.squares / np.where(self.counts > 1, self.counts - 1, np.nan)
        )
        for name, mean, deviation in zip(encoding.numeric, means.T, deviations.T, strict=True):
            columns |= {f"{name} mean": mean, f"{name} sd": deviation}
        tables = np.split(self.levels, np.cumsum(list(map(len, encoding.levels.values())), dtype=int), axis=1)
        for (name, levels), table in zip(encoding.levels.items(), tables, strict=False):
            columns[f"{name} mode"] = levels[table.argmax(axis=1)].where(table.any(axis=1)).infer_objects()
        return pd.DataFrame(columns).rename_axis("cluster")


def sum_clusters(
    x: NDArray, encoding: Encoding, labels: NDArray, size: int, weights: NDArray | None = None
) -> ClusterSums:
    """The sums of the encoded rows x in each of `size` clusters."""
    numbers, codes = np.split(x, [len(encoding.numeric)], axis=1)
    tables = [np.zeros((size, 0), int)]
    for column, count in zip(codes.T, map(len, encoding.levels.values()), strict=True):
        pairs = (labels * count + column)[~np.isnan(column)].astype(int)
        tables.append(
            np.bincount(pairs, None if weights is None else weights[~np.isnan(column)], size * count).reshape(
                size, count
            )
        )
    # Each row starts as a cluster by itself, and these are merged.
    zeros = np.broadcast_to(0.0, numbers.shape)
    sizes = np.ones(len(x)) if weights is None else weights
    rows = ClusterSums(
        sizes, ~np.isnan(numbers) * sizes[:, None], np.nan_to_num(numbers), zeros, zeros[:, :0]
    )
    return rows.merged(labels, size)._replace(levels=np.concatenate(tables, axis=1))


def describe_clusters(
    x: NDArray, encoding: Encoding, labels: NDArray, size: int, weights: NDArray | None = None
) -> pd.DataFrame:
    """One row per cluster. In a distributed job, x and `labels` are this process's part."""
    parts = ClusterSums._make(map(processes.concatenate, sum_clusters(x, encoding, labels, size, weights)))
    return parts.merged(np.arange(len(parts.sizes)) % size, size).describe(encoding)
