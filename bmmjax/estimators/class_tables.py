"""A classifier's tables: its leave-one-out report, and the description of its sub-clusters."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.estimators.table_encoding import Encoding


def confusion(classes: NDArray, y: NDArray, predicted: NDArray) -> pd.DataFrame:
    counts = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2).reshape(len(classes), -1)
    return pd.DataFrame(counts, pd.Index(classes, name="true"), pd.Index(classes, name="predicted"))


class ComponentSums(NamedTuple):
    """What describes any union of components, without the rows."""

    moments: NDArray  # (components, 3, numeric): the count, the sum and the sum of squares
    levels: NDArray  # (components, the levels of all categorical columns)


def sum_components(x: NDArray, encoding: Encoding, components: NDArray, size: int) -> ComponentSums:
    numbers, codes = np.split(x, [len(encoding.numeric)], axis=1)
    moments = np.zeros((size, 3, numbers.shape[1]))
    for position, column in enumerate(numbers.T):
        is_there = ~np.isnan(column)
        moments[..., position] = np.transpose(
            [np.bincount(components[is_there], column[is_there] ** power, size) for power in range(3)]
        )
    tables = [np.zeros((size, 0), int)]
    for column, count in zip(codes.T, map(len, encoding.levels.values()), strict=True):
        cells = (components * count + column)[~np.isnan(column)].astype(int)
        tables.append(np.bincount(cells, minlength=size * count).reshape(size, count))
    return ComponentSums(moments, np.concatenate(tables, axis=1))


def describe_subclusters(
    sums: ComponentSums, encoding: Encoding, classes: NDArray, sizes: NDArray, subclusters: NDArray
) -> pd.DataFrame:
    """`sizes` and `subclusters` are (classes, components)."""
    destination = (subclusters + sizes.shape[1] * np.arange(len(sizes))[:, None]).ravel()
    kept = np.unique(destination[sizes.ravel() > 0])

    def merged(table: NDArray) -> NDArray:
        total = np.zeros(table.shape)
        np.add.at(total, destination, table)
        return total[kept]

    (owner, number), size = np.divmod(kept, sizes.shape[1]), merged(sizes.ravel()).astype(int)
    columns = {"size": size, "share": size / sizes.sum(axis=1)[owner]}
    count, total, squares = np.moveaxis(merged(sums.moments), 1, 0)
    mean = total / np.where(count > 0, count, np.nan)
    deviation = np.sqrt(np.maximum(squares - total * mean, 0) / np.where(count > 1, count - 1, np.nan))
    for j, name in enumerate(encoding.numeric):
        columns[f"{name} mean"] = encoding.centre[j] + encoding.scale[j] * mean[:, j]
        columns[f"{name} sd"] = encoding.scale[j] * deviation[:, j]
    tables = np.split(
        merged(sums.levels), np.cumsum(list(map(len, encoding.levels.values())), dtype=int), axis=1
    )
    for (name, levels), table in zip(encoding.levels.items(), tables, strict=False):
        columns[f"{name} mode"] = levels[table.argmax(axis=1)].where(table.any(axis=1)).to_numpy()
    return pd.DataFrame(
        columns, pd.MultiIndex.from_arrays([classes[owner], number], names=["class", "subcluster"])
    )
