"""The rows that every member of the pool is fitted to, and stratified samples and folds of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEWEST_SCORED = 50
_CHANCE_TIES = 1e-3  # equal pairs of rows to expect, if the columns were independent


class Training(NamedTuple):
    x: NDArray  # standard scores and then category codes, with NaN for what is missing
    y: NDArray  # classes from 0, all of which occur
    levels: tuple[int, ...]  # of the categorical columns
    rounding_variance: NDArray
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


def _shuffled_by_class(y: NDArray, generator: np.random.Generator) -> NDArray:
    """The rows, class by class, and at random within a class. Even steps along them are stratified."""
    return np.argsort(y + generator.random(len(y)))


def stratified_sample(y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    """About `most` rows, in which even a rare class has some."""
    sizes = np.bincount(y)
    fewest = min(_FEWEST_SCORED, most // len(sizes) + 1)
    return sample_of_classes(y, np.maximum(sizes * most // len(y), fewest), generator)


def sample_of_classes(y: NDArray, counts: NDArray, generator: np.random.Generator) -> NDArray:
    """Random rows in their original order, at most `counts[c]` of them from class c."""
    sizes, order = np.bincount(y), _shuffled_by_class(y, generator)
    return np.sort(order[np.arange(len(y)) - (np.cumsum(sizes) - sizes)[y[order]] < counts[y[order]]])


def sample_weights(y: NDArray, sizes: NDArray) -> NDArray:
    """Weights of mean 1 that give a sample with the classes y the proportions of the class `sizes`."""
    return sizes[y] / np.bincount(y)[y] * len(y) / sizes.sum()


def without_copies(x: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    """The rows to fit to, and each row's position among them.

    A copy that stays in while its original is left out would teach the pool to trust near rows blindly. Rows
    count as copies only where the columns have too many values for equal rows to arise by chance.
    """
    table = np.ascontiguousarray(np.c_[np.nan_to_num(x, nan=np.inf), y])
    _, firsts, position = np.unique(
        table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    if 1 < len(firsts) < len(x):
        pairs = len(firsts) * (len(firsts) - 1)
        counts = (np.unique(column, return_counts=True)[1] for column in table[firsts].T)
        if pairs * np.prod([(ties @ ties - len(firsts)) / pairs for ties in counts]) < _CHANCE_TIES:
            return np.sort(firsts), np.argsort(np.argsort(firsts))[position]
    return np.arange(len(x)), np.arange(len(x))


def stratified_folds(y: NDArray, n_folds: int, generator: np.random.Generator) -> NDArray:
    return np.argsort(_shuffled_by_class(y, generator)) % n_folds
