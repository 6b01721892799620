"""How far the draws lie from a partition."""

import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax.partitions.incidence import Comparison, compare
from bmmjax.partitions.labels import by_falling_size
from bmmjax.partitions.losses import Loss, read_loss

_ROUNDING = 1e-12


class CredibleBall(NamedTuple):
    """A radius, and three draws that mark the edges of the ball. `horizontal` lies at the radius."""

    radius: float
    horizontal: NDArray
    upper_vertical: NDArray
    lower_vertical: NDArray
    upper_distance: float
    lower_distance: float


def _distances(loss: Loss, comparison: Comparison) -> NDArray:
    labels, table, block_draw = comparison.labels, comparison.table, comparison.incidence.block_draw
    in_labels = loss.of_size(np.bincount(labels)).sum()
    in_draws = np.bincount(block_draw, loss.of_size(table.sum(axis=0)))
    in_both = np.bincount(block_draw[table.indices], loss.of_size(table.data))
    distances = (in_labels + in_draws - 2 * in_both) / loss.scale(len(labels))
    # A draw that equals the partition has as many overlaps as either has clusters, and is at exactly 0.
    n_overlaps = np.bincount(block_draw[table.indices])
    return np.where((n_overlaps == table.shape[0]) & (n_overlaps == np.bincount(block_draw)), 0.0, distances)


def expected_loss(labels: ArrayLike, draws: ArrayLike, loss: str = "vi") -> float:
    """The mean distance from the partition `labels` to the draws, on the scales of R's salso.

    "vi" is the variation of information in bits, 2 H(a, b) − H(a) − H(b), with H the entropy of the
    labels of a random item. "binder" is 2 / N² times the number of pairs of the N items that are
    together in one partition and apart in the other.

    >>> expected_loss([0, 0, 1, 1], [[5, 5, 2, 2], [1, 1, 1, 1]])
    0.5
    >>> expected_loss([0, 0, 1, 1], [[5, 5, 2, 2], [1, 1, 1, 1]], loss="binder")
    0.25
    """
    return float(_distances(read_loss(loss), compare(labels, draws)).mean())


def credible_ball(labels: ArrayLike, draws: ArrayLike, level: float = 0.95, loss: str = "vi") -> CredibleBall:
    """Wade and Ghahramani's credible ball around `labels`.

    The radius is the least ε for which a share `level` of the draws has distance(labels, draw) ≤ ε.
    Among those draws, the horizontal bound is the farthest, the upper vertical bound the farthest of
    those with the fewest clusters, and the lower vertical bound the farthest of those with the most.
    Ties go to the earliest draw, and clusters are numbered by falling size.

    >>> ball = credible_ball([0, 0, 1, 1], [[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 2]])
    >>> ball.radius, ball.upper_vertical, ball.lower_vertical
    (1.0, array([0, 0, 0, 0]), array([0, 0, 1, 2]))
    """
    if not isinstance(level, numbers.Real) or not 0 < float(level) <= 1:
        raise ValueError(f"level is {level!r}, but must be above 0 and at most 1, such as 0.95.")
    measure, comparison = read_loss(loss), compare(labels, draws)
    distances = _distances(measure, comparison)
    radius = np.sort(distances)[int(np.ceil(level * len(distances) * (1 - _ROUNDING))) - 1]
    inside, n_clusters = distances <= radius + _ROUNDING, np.bincount(comparison.incidence.block_draw)

    def farthest(among: NDArray) -> int:
        return int(np.argmax(among & (distances >= distances[among].max() - _ROUNDING)))

    upper, lower = (farthest(inside & (n_clusters == edge(n_clusters[inside]))) for edge in (np.min, np.max))
    return CredibleBall(
        float(radius),
        by_falling_size(comparison.draws[farthest(inside)]),
        by_falling_size(comparison.draws[upper]),
        by_falling_size(comparison.draws[lower]),
        float(distances[upper]),
        float(distances[lower]),
    )
