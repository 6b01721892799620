"""A Bayes classifier for each column by itself.

A class's density on a column's ranks is a mixture of evenly spaced triangles, and on a category it has
one component a level. A row counts towards its two nearest triangles. Each column takes the number of
triangles, and the strength of the pull towards the class shares, that predict left-out rows best.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.classifier.training import Training, class_shares

_GAPS = (1, 2, 4, 8, 16, 32)
_STRENGTHS = np.array([1.0, 4.0, 16.0, 64.0])


def _neighbours(ranks: NDArray, gaps: NDArray, size: int) -> tuple[NDArray, NDArray]:
    """The two components that each cell counts towards, and by how much, as (2, rows, columns)."""
    position = np.nan_to_num(ranks) * gaps
    lower = np.minimum(position.astype(int), size - 2)
    shares = np.stack([lower + 1 - position, position - lower]) * ~np.isnan(ranks)
    return np.stack([lower, lower + 1]) + size * np.arange(len(gaps)), shares


def _count(ranks: NDArray, y: NDArray, gaps: NDArray, size: int, n_classes: int) -> NDArray:
    """(columns × size, classes)."""
    components, shares = _neighbours(ranks, gaps, size)
    cells = components * n_classes + y[:, None]
    return np.bincount(cells.ravel(), shares.ravel(), len(gaps) * size * n_classes).reshape(-1, n_classes)


def _log_ratio(own: NDArray, total: NDArray, share: NDArray, strength: NDArray) -> NDArray:
    return np.log((own / share + strength) / (total + strength))


class ColumnMixtures(NamedTuple):
    gaps: NDArray  # between a column's triangles; 1 for a category, whose codes are its positions
    strength: NDArray
    counts: NDArray  # (columns, components, classes)

    def redrawn(self, generator: np.random.Generator) -> "ColumnMixtures":
        return self._replace(counts=generator.gamma(self.counts))

    def log_ratios(self, ranks: NDArray, own: NDArray | None = None) -> NDArray:
        """ln P(class | value) / P(class), as (rows, columns, classes). Rows leave their class `own`."""
        components, shares = _neighbours(ranks, self.gaps, self.counts.shape[1])
        flat, sizes = self.counts.reshape(-1, self.counts.shape[2]), self.counts.sum(axis=1)
        near = flat[components[0]] * shares[0, ..., None] + flat[components[1]] * shares[1, ..., None]
        if own is not None:
            is_own = own[:, None, None] == np.arange(flat.shape[1])
            near = np.maximum(near - (shares**2).sum(axis=0)[..., None] * is_own, 0)
            sizes = sizes - shares.sum(axis=0)[..., None] * is_own
        return _log_ratio(near, near.sum(axis=-1, keepdims=True), class_shares(sizes), self.strength[:, None])


def fit_column_mixtures(
    training: Training, ranks: NDArray, hidden: NDArray
) -> tuple[ColumnMixtures, NDArray]:
    """The mixtures of all rows but the `hidden` ones, and the scored rows' left-out log-ratios."""
    y, width, size = training.y, ranks.shape[1], max(_GAPS[-1] + 1, *training.levels, 0)
    is_hidden = np.isin(np.arange(len(y)), hidden)
    judges = training.scored[~is_hidden[training.scored]]
    scored, own = ranks[judges], y[judges, None]
    candidates = np.where(np.arange(width) < training.n_numeric, np.array(_GAPS)[:, None], 1)
    tables, scores = [], []
    for gaps in candidates:
        counts, (components, shares) = (
            _count(ranks[~is_hidden], y[~is_hidden], gaps, size, y.max() + 1),
            _neighbours(scored, gaps, size),
        )
        tables.append(counts.reshape(width, size, -1))
        itself, sizes = (shares**2).sum(axis=0), tables[-1].sum(axis=1)
        near = [
            np.maximum((x * shares).sum(axis=0) - itself, 0)
            for x in (counts[components, own], counts.sum(axis=1)[components])
        ]
        share = np.maximum(sizes[:, own[:, 0]].T, 1) / (sizes.sum(axis=1) - 1 + sizes.shape[1])
        scores.append([_log_ratio(near[0], near[1], share, strength).sum(axis=0) for strength in _STRENGTHS])
    # Scores that differ only by rounding go to the simpler candidate.
    best = np.round(np.reshape(scores, (-1, width)), 8).argmax(axis=0)
    (resolution, strength), columns = np.divmod(best, len(_STRENGTHS)), np.arange(width)
    mixtures = ColumnMixtures(
        candidates[resolution, columns], _STRENGTHS[strength], np.array(tables)[resolution, columns]
    )
    return mixtures, mixtures.log_ratios(ranks[training.scored], np.where(is_hidden, -1, y)[training.scored])
