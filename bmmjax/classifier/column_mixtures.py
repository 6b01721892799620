"""The member of the pool that classifies by each column alone, to find a few telling columns among many.

In a numeric column, a class's density is a mixture of evenly spaced triangles on the ranks, and a row
counts towards its two nearest triangles. In a categorical column there is one component per level. With
n_c the count of class c near a value, n that of all classes, and π_c the share of the class,

    P(c | value) = (n_c + strength · π_c) / (n + strength).

Each column takes the number of triangles and the strength that predict left-out rows best.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.classifier.training import Training, class_shares

_INTERVALS = np.array([1, 2, 4, 8, 16, 32])
_STRENGTHS = np.array([1.0, 4.0, 16.0, 64.0])


def _neighbours(ranks: NDArray, n_intervals: NDArray, n_components: int) -> tuple[NDArray, NDArray]:
    """The two components that each value counts towards, and by how much, as (2, rows, columns).

    The components are numbered through all the columns. A missing value counts for nothing.
    """
    position = np.nan_to_num(ranks) * n_intervals
    lower = np.minimum(position.astype(int), n_components - 2)
    heights = np.stack([lower + 1 - position, position - lower]) * ~np.isnan(ranks)
    return np.stack([lower, lower + 1]) + n_components * np.arange(len(n_intervals)), heights


def _count(ranks: NDArray, y: NDArray, n_intervals: NDArray, shape: tuple[int, int, int]) -> NDArray:
    """The counts, in the `shape` (columns, components, classes)."""
    components, heights = _neighbours(ranks, n_intervals, shape[1])
    slots = components * shape[2] + y[:, None]
    return np.bincount(slots.ravel(), heights.ravel(), np.prod(shape)).reshape(shape)


def _log_ratio(of_class: NDArray, of_all: NDArray, share: NDArray, strength: NDArray) -> NDArray:
    return np.log((of_class / share + strength) / (of_all + strength))


class ColumnMixtures(NamedTuple):
    n_intervals: NDArray  # between a column's triangles; 1 for a category, whose codes are its positions
    strength: NDArray
    counts: NDArray  # (columns, components, classes)

    def redrawn(self, generator: np.random.Generator) -> "ColumnMixtures":
        return self._replace(counts=generator.gamma(self.counts))

    def log_ratios(self, ranks: NDArray, counted_in: NDArray | None = None) -> NDArray:
        """ln P(class | value) / P(class), as (rows, columns, classes).

        Each row is first taken out of the class that it is `counted_in`, unless that is −1.
        """
        components, heights = _neighbours(ranks, self.n_intervals, self.counts.shape[1])
        flat, sizes = self.counts.reshape(-1, self.counts.shape[2]), self.counts.sum(axis=1)
        near = flat[components[0]] * heights[0, ..., None] + flat[components[1]] * heights[1, ..., None]
        if counted_in is not None:
            is_counted = counted_in[:, None, None] == np.arange(flat.shape[1])
            near = np.maximum(near - (heights**2).sum(axis=0)[..., None] * is_counted, 0)
            sizes = sizes - heights.sum(axis=0)[..., None] * is_counted
        return _log_ratio(near, near.sum(axis=-1, keepdims=True), class_shares(sizes), self.strength[:, None])


def _left_out_scores(counts: NDArray, n_intervals: NDArray, ranks: NDArray, y: NDArray) -> list[NDArray]:
    """For each strength, the sum of `log_ratios` at the rows' true classes. It skips the other classes."""
    components, heights = _neighbours(ranks, n_intervals, counts.shape[1])
    flat, sizes = counts.reshape(-1, counts.shape[2]), counts.sum(axis=1)
    of_class, of_all = (
        np.maximum((near * heights).sum(axis=0) - (heights**2).sum(axis=0), 0)
        for near in (flat[components, y[:, None]], flat.sum(axis=1)[components])
    )
    share = np.maximum(sizes[:, y].T, 1) / (sizes.sum(axis=1) - 1 + sizes.shape[1])
    return [_log_ratio(of_class, of_all, share, strength).sum(axis=0) for strength in _STRENGTHS]


def fit_column_mixtures(
    training: Training, ranks: NDArray, hidden: NDArray
) -> tuple[ColumnMixtures, NDArray]:
    """The mixtures of all rows but the `hidden` ones, and the scored rows' left-out log-ratios."""
    y, scored, columns = training.y, training.scored, np.arange(ranks.shape[1])
    shape = len(columns), max([_INTERVALS[-1] + 1, *training.levels]), y.max() + 1
    is_seen = ~np.isin(np.arange(len(y)), hidden)
    judged = scored[is_seen[scored]]
    candidates = np.where(columns < training.n_numeric, _INTERVALS[:, None], 1)
    counts = np.array([_count(ranks[is_seen], y[is_seen], n_intervals, shape) for n_intervals in candidates])
    scores = [
        _left_out_scores(*pair, ranks[judged], y[judged]) for pair in zip(counts, candidates, strict=True)
    ]
    # Scores that differ only by rounding go to the simpler candidate.
    best = np.round(np.concatenate(scores), 8).argmax(axis=0)
    chosen, strength = np.divmod(best, len(_STRENGTHS))
    mixtures = ColumnMixtures(candidates[chosen, columns], _STRENGTHS[strength], counts[chosen, columns])
    return mixtures, mixtures.log_ratios(ranks[scored], np.where(is_seen, y, -1)[scored])
