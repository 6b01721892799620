"""Predictions for new numbers in a numeric column that had only two values in training.

The kernels model such a column as a category, since a normal would give each value a cluster. A new number is
encoded as the nearer value, with an *offset*: its distance from that value towards the other, as a share of
the gap between them. With training doses of 10 and 20, a dose of 12 has offset 0.2, and 30 has offset −1.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Predictor = Callable[[NDArray, NDArray], NDArray]
"""Takes some encoded rows and their positions in the whole table. Returns one result per row."""


def _at_other_values(predict: Predictor, x: NDArray, offsets: NDArray) -> Iterator[tuple[NDArray, ...]]:
    """For each column: the rows with an offset, those offsets, and the results at the other value."""
    for column in np.flatnonzero(offsets.any(axis=0)):
        rows = np.flatnonzero(offsets[:, column])
        flipped = x[rows]
        flipped[:, column] = 1 - flipped[:, column]
        yield rows, offsets[rows, column], predict(flipped, rows)


def linear_shift(predict: Predictor, x: NDArray, offsets: NDArray) -> NDArray:
    """What the offsets add to one number per row, on the line through its results at the two values."""
    shift, nearest = np.zeros(len(x)), np.zeros(len(x))
    if len(moved := np.flatnonzero(offsets.any(axis=1))):
        nearest[moved] = predict(x[moved], moved)
    for rows, offset, other in _at_other_values(predict, x, offsets):
        shift[rows] += offset * (other - nearest[rows])
    return shift


def interpolate(nearest: NDArray, predict: Predictor, x: NDArray, offsets: NDArray) -> NDArray:
    """The results `nearest` of x, interpolated between the two values and held constant beyond them."""
    sums, weights = np.array(nearest), np.ones(len(x))
    for rows, offset, other in _at_other_values(predict, x, np.maximum(offsets, 0)):
        odds = offset / (1 - offset)
        sums[rows] += (odds * other.T).T
        weights[rows] += odds
    return (sums.T / weights).T


def log_novelty(offsets: NDArray, n_trained: int) -> NDArray:
    """What new numbers add to each row's log-density: as rare as one more row, and rarer with distance."""
    rows, columns = np.nonzero(offsets)
    penalties = np.log1p(n_trained) + 2 * np.log1p(np.abs(offsets[rows, columns]))
    return -np.bincount(rows, penalties, len(offsets))
