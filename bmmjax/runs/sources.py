"""Checked counts in the layouts that users have, read a block of series at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.cells import Block, Cells, implicit_zero_block, listed_block, merge


def _column_entries(matrix: Any, first: int, last: int) -> tuple[NDArray, NDArray, NDArray]:
    """The series, rows and values of the non-zeros in some columns of a dense or CSC matrix."""
    if isinstance(matrix, np.ndarray):
        series, rows = np.nonzero(matrix[:, first:last].T)
        return series, rows, matrix[rows, series + first]
    pointers = matrix.indptr[first : last + 1]
    entries = slice(pointers[0], pointers[-1])
    return np.repeat(np.arange(last - first), np.diff(pointers)), matrix.indices[entries], matrix.data[entries]


def _column_sizes(matrix: Any) -> NDArray:
    return np.count_nonzero(matrix, axis=0) if isinstance(matrix, np.ndarray) else np.diff(matrix.indptr)


class Listed(NamedTuple):
    """Series that are already cells: one series, or the groups of a long table."""

    cells: Cells
    zero_width: int = 0

    @property
    def listed_sizes(self) -> NDArray:
        return self.cells.lengths

    def block(self, first: int, last: int) -> Block:
        offsets = self.cells.offsets[first : last + 1]
        h, n, count = (part[offsets[0] : offsets[-1]] for part in self.cells[:3])
        return listed_block(Cells(h, n, count, offsets - offsets[0]))


class SharedTrials:
    """A matrix of successes whose series share one number of trials a row, as words share documents."""

    def __init__(self, successes: Any, trials: NDArray) -> None:
        self.successes, self.trials = successes, trials
        self.distinct, self.frequency = np.unique(trials[trials > 0], return_counts=True)
        self.listed_sizes, self.zero_width = _column_sizes(successes), len(self.distinct)

    def block(self, first: int, last: int) -> Block:
        series, rows, h = _column_entries(self.successes, first, last)
        nonzero = merge(series, h, self.trials[rows], None, last - first)
        return implicit_zero_block(nonzero, self.distinct, self.frequency)


class PairedTrials:
    """Matrices of successes and of trials with one shape, as for allele counts."""

    zero_width = 0

    def __init__(self, successes: Any, trials: Any) -> None:
        self.successes, self.trials, self.listed_sizes = successes, trials, _column_sizes(trials)

    def block(self, first: int, last: int) -> Block:
        series, rows, n = _column_entries(self.trials, first, last)
        hit_series, hit_rows, hits = _column_entries(self.successes, first, last)
        height = self.trials.shape[0]
        h = np.zeros(len(n))
        h[np.searchsorted(series * height + rows, hit_series * height + hit_rows)] = hits
        return listed_block(merge(series, h, n, None, last - first))
