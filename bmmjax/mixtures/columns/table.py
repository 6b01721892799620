"""From a table's encoded rows to the rows that the kernel sees, and back. NumPy.

The kernel sees the scores of the warped columns, then the categories, and then for each column with a spike
whether the value is that spike. A set of dummy columns is one category.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.mixtures.columns.warps import LEVELS, Warp

_NARROW_VARIANCE = 1e-3  # of a row's scores, below which the middle of its intervals stands for them
_LEAST_EXPECTED_OVERLAP = 3


class Category(NamedTuple):
    """One column of codes, or dummy columns. Their code is the one that is on, or one more if none is."""

    columns: NDArray
    n_levels: int
    on: NDArray  # the code that means 1 in each dummy column; empty for a plain column

    def conflicts(self, x: NDArray) -> NDArray:
        """The rows whose dummies have a combination that the training rows lack."""
        if not len(self.on):
            return np.zeros(len(x), bool)
        n_on, n_off = ((x[:, self.columns] == codes).sum(axis=1) for codes in (self.on, 1 - self.on))
        return (n_on > 1) | (n_off == self.n_levels) & (n_off == len(self.on))

    def codes(self, x: NDArray) -> NDArray:
        block = x[:, self.columns]
        if not len(self.on):
            return block[:, 0]
        codes = np.c_[block == self.on, (block == 1 - self.on).all(axis=1)]
        return np.where(codes.any(axis=1) & ~self.conflicts(x), codes.argmax(axis=1), np.nan)

    def restore(self, codes: NDArray) -> NDArray:
        if not len(self.on):
            return codes[:, None]
        return np.where(codes[:, None] == np.arange(len(self.on)), self.on, 1 - self.on)


def find_categories(x: NDArray, n_levels: dict[int, int], on_codes: dict[int, int]) -> list[Category]:
    """`n_levels` has the categorical columns, and `on_codes` the code of 1 in those of zeros and ones.

    Dummies are columns that are never on together, though by chance they would be, or that cover every row.
    """
    sets, covered = list[list[int]](), list[NDArray]()
    for column, code in on_codes.items():
        is_on = x[:, column] == code
        for columns, is_covered in zip(sets, covered, strict=True):
            is_evident = (
                is_on.sum() * is_covered.mean() >= _LEAST_EXPECTED_OVERLAP or column == columns[-1] + 1
            )
            if is_evident and not (is_on & is_covered).any():
                columns.append(column)
                is_covered |= is_on
                break
        else:
            sets.append([column])
            covered.append(is_on)
    found = []
    for columns, is_covered in zip(sets, covered, strict=True):
        on, rest = np.array([on_codes[column] for column in columns]), ~np.isnan(x[:, columns]).any(axis=1)
        counts, is_complete = (x[:, columns] == on).sum(axis=0), is_covered[rest].all()
        if is_complete or (counts.sum() ** 2 - counts @ counts) / (2 * len(x)) >= _LEAST_EXPECTED_OVERLAP:
            found.append(Category(np.array(columns), len(columns) + int(not is_complete), on))
    dummies = {column for category in found for column in category.columns}
    return [
        Category(np.array([j]), n, np.empty(0, int)) for j, n in n_levels.items() if j not in dummies
    ] + found


class WarpedTable(NamedTuple):
    warped: NDArray  # the columns of numbers and of ordered categories
    warps: list[Warp]
    categories: list[Category]

    @property
    def _spiked(self) -> list[tuple[int, Warp]]:
        return [
            (j, warp)
            for j, warp in zip(self.warped, self.warps, strict=True)
            if np.isfinite(warp.support.spike)
        ]

    @property
    def levels(self) -> tuple[int, ...]:
        return (*(category.n_levels for category in self.categories), *[2] * len(self._spiked))

    def _codes(self, x: NDArray) -> list[NDArray]:
        spikes = [
            np.where(np.isnan(x[:, j]), np.nan, w.support.is_at(x[:, j], w.support.spike))
            for j, w in self._spiked
        ]
        return [category.codes(x) for category in self.categories] + spikes

    def moments(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The kernel's rows, with each score at its mean over its interval, and the variances about those."""
        scores = [warp.moments(x[:, j]) for j, warp in zip(self.warped, self.warps, strict=True)]
        means, variances = zip(*scores, *((codes, np.zeros(len(x))) for codes in self._codes(x)), strict=True)
        return np.column_stack(means), np.column_stack(variances)

    def points(self, x: NDArray) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """For integrating over the rows' intervals: some rows, their points, and the points' log-weights.

        The points are (rows, points, columns), and lie on a Latin hypercube where the intervals are wide.
        """
        is_wide, generator = self.moments(x)[1].sum(axis=1) > _NARROW_VARIANCE, np.random.default_rng(0)
        for rows, levels in ((np.flatnonzero(~is_wide), np.array([0.5])), (np.flatnonzero(is_wide), LEVELS)):
            if not len(rows):
                continue
            repeated = x[rows].repeat(len(levels), axis=0)
            scored = [
                warp.at(repeated[:, j], np.tile(generator.permutation(levels), len(rows)))
                for j, warp in zip(self.warped, self.warps, strict=True)
            ]
            points = np.column_stack([score for score, _ in scored] + self._codes(repeated))
            log_weights = sum((log for _, log in scored), np.full(len(points), -np.log(len(levels))))
            yield rows, points.reshape(len(rows), len(levels), -1), log_weights.reshape(len(rows), -1)

    def restore(self, rows: NDArray) -> NDArray:
        """Encoded rows with values that the columns can take, from the kernel's rows."""
        x = np.empty(
            (len(rows), len(self.warped) + sum(len(category.columns) for category in self.categories))
        )
        columns = iter(rows.T)
        for j, warp in zip(self.warped, self.warps, strict=True):
            x[:, j] = warp.inverse(next(columns))
        for category in self.categories:
            x[:, category.columns] = category.restore(next(columns))
        for j, warp in self._spiked:
            x[next(columns) == 1, j] = warp.support.spike
        return x
