"""What every member of the pool is fitted to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Training(NamedTuple):
    x: NDArray  # standard scores and then category codes, with NaN for what is missing
    y: NDArray  # classes from 0, all of which occur
    levels: tuple[int, ...]  # of the categorical columns
    cell_variance: NDArray
    scored: NDArray  # the rows that get a leave-one-out prediction

    @property
    def n_numeric(self) -> int:
        return self.x.shape[1] - len(self.levels)

    @property
    def class_sizes(self) -> NDArray:
        return np.bincount(self.y)


def class_shares(sizes: NDArray) -> NDArray:
    """The posterior mean under a uniform prior."""
    return (sizes + 1) / (sizes + 1).sum(axis=-1, keepdims=True)


def by_class(y: NDArray, generator: np.random.Generator) -> NDArray:
    """The rows, class by class, and at random within a class. Even steps along them are stratified."""
    return np.argsort(y + generator.random(len(y)))


def stratified_sample(y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    size = min(most, len(y))
    return np.sort(by_class(y, generator)[(2 * np.arange(size) + 1) * len(y) // (2 * size)])


def stratified_folds(y: NDArray, n_folds: int, generator: np.random.Generator) -> NDArray:
    return np.argsort(by_class(y, generator)) % n_folds


def spans(n_rows: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, n_rows, size)]
