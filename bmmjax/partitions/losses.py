"""The two distances between partitions.

With clusters of sizes aₖ and bₗ that share nₖₗ of the N items, each distance is
(Σ f(aₖ) + Σ f(bₗ) − 2 Σ f(nₖₗ)) / scale(N). Both have f(0) = f(1) = 0, so empty overlaps can be skipped.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.options import choice


class Loss(NamedTuple):
    of_size: Callable[[NDArray], NDArray]  # f
    scale: Callable[[int], int]
    curvature: float | None = None  # the second difference of f, if that is constant

    def increment(self, counts: NDArray) -> NDArray:
        """How much f grows when a count rises by one."""
        return self.of_size(counts + 1) - self.of_size(counts)


def ordered_pairs(counts: NDArray) -> NDArray:
    return counts * (counts - 1.0)


_LOSSES = {
    "vi": Loss(lambda counts: counts * np.log2(np.maximum(counts, 1)), lambda n_items: n_items),
    "binder": Loss(ordered_pairs, lambda n_items: n_items**2, curvature=2.0),
}


def read_loss(loss: str) -> Loss:
    return _LOSSES[choice(loss, "loss", tuple(_LOSSES))]
