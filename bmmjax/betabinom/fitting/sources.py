"""Checked counts in the layouts that users have, read a block of series at a time.

A matrix here has one column per series, and is a NumPy array or a CSC array in canonical form.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.count_pairs import Block, CountPairs, implicit_zero_block, listed_block, merge


class Entries(NamedTuple):
    """The non-zeros in a range of columns, column by column. `series` counts from the first of them."""

    series: NDArray
    rows: NDArray
    values: NDArray


def column_entries(matrix: Any, first: int, last: int) -> Entries:
    if isinstance(matrix, np.ndarray):
        series, rows = np.nonzero(matrix[:, first:last].T)
        return Entries(series, rows, matrix[rows, series + first])
    pointers = matrix.indptr[first : last + 1]
    stored = slice(pointers[0], pointers[-1])
    series = np.repeat(np.arange(last - first), np.diff(pointers))
    return Entries(series, matrix.indices[stored], matrix.data[stored])


def values_at(matrix: Any, first: int, last: int, places: Entries) -> NDArray:
    """The values of `matrix` where another matrix has its entries."""
    if isinstance(matrix, np.ndarray):
        return matrix[places.rows, places.series + first]
    stored = column_entries(matrix, first, last)
    keys, wanted = (entries.series * matrix.shape[0] + entries.rows for entries in (stored, places))
    position = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[position] == wanted, np.append(stored.values, 0)[position], 0)


def column_sizes(matrix: Any) -> NDArray:
    if isinstance(matrix, np.ndarray):
        return np.count_nonzero(matrix, axis=0)
    return np.diff(matrix.indptr)


class Listed(NamedTuple):
    """Series that are already pairs: one series, or the groups of a long table."""

    pairs: CountPairs
    zero_width: int = 0

    @property
    def listed_sizes(self) -> NDArray:
        return self.pairs.lengths

    def block(self, first: int, last: int) -> Block:
        offsets = self.pairs.offsets[first : last + 1]
        h, n, count = (part[offsets[0] : offsets[-1]] for part in self.pairs[:3])
        return listed_block(CountPairs(h, n, count, offsets - offsets[0]))


class SharedTrials:
    """A matrix of successes whose series share one number of trials a row, as words share documents."""

    def __init__(self, successes: Any, trials: NDArray) -> None:
        self.successes, self.trials = successes, trials
        self.distinct, self.frequency = np.unique(trials[trials > 0], return_counts=True)
        self.listed_sizes, self.zero_width = column_sizes(successes), len(self.distinct)

    def block(self, first: int, last: int) -> Block:
        series, rows, h = column_entries(self.successes, first, last)
        nonzero = merge(series, h, self.trials[rows], None, last - first)
        return implicit_zero_block(nonzero, self.distinct, self.frequency)


class PairedTrials:
    """Matrices of successes and of trials with one shape, as for allele counts."""

    zero_width = 0

    def __init__(self, successes: Any, trials: Any, min_trials: int = 1) -> None:
        self.successes, self.trials, self.min_trials = successes, trials, min_trials
        self.listed_sizes = column_sizes(trials)

    def block(self, first: int, last: int) -> Block:
        covered = column_entries(self.trials, first, last)
        h = values_at(self.successes, first, last, covered)
        n = np.where(covered.values >= self.min_trials, covered.values, 0)
        return listed_block(merge(covered.series, h, n, None, last - first))
