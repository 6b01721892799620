"""A table in the layout that the sampler reads: equal blocks of rows, padded to a few shapes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax.mixtures.kernels.base import Block
from bmmjax.numerics.arrays import AnyArray

BLOCK = 1024


class Rows(NamedTuple):
    """The first axis runs over blocks, and the last over a block's rows."""

    values: AnyArray
    observed: AnyArray
    group: AnyArray
    valid: AnyArray  # False for padding
    variance: AnyArray  # (columns, 1)
    place: AnyArray  # of each original row, in the flattened blocks; padded like them

    def block(self, index: Any) -> Block:
        return Block(self.values[index], self.observed[index], self.variance)


def _shape(n_rows: int) -> tuple[int, int]:
    """Blocks and rows a block. Tables of about one size get one shape, and so one compiled program."""
    if n_rows <= BLOCK:
        return 1, max(16 if n_rows <= 16 else 256, 1 << (n_rows - 1).bit_length())
    blocks = -(-n_rows // BLOCK)
    step = 1 << max(0, blocks.bit_length() - 4)
    return -(-blocks // step) * step, BLOCK


def make_rows(x: NDArray, groups: ArrayLike | None = None, cell_variance: ArrayLike = 0.0) -> Rows:
    """From (rows, columns) with NaN for what is missing. Every block is a random sample of the rows."""
    blocks, size = _shape(len(x))
    order = np.random.default_rng(0).permutation(len(x)) if blocks > 1 else np.arange(len(x))
    place = np.zeros(blocks * size, int)
    place[: len(x)] = order % blocks * size + order // blocks

    def arrange(table: NDArray) -> NDArray:
        padded = np.zeros((blocks * size, *table.shape[1:]), table.dtype)
        padded[place[: len(x)]] = table
        return np.ascontiguousarray(np.moveaxis(padded.reshape(blocks, size, *table.shape[1:]), 1, -1))

    group = np.zeros(len(x), np.int32) if groups is None else np.asarray(groups, np.int32)
    variance = np.broadcast_to(np.asarray(cell_variance, float), x.shape[1])[:, None]
    arranged = (arrange(table) for table in (np.nan_to_num(x), ~np.isnan(x), group, np.ones(len(x), bool)))
    return Rows._make([*arranged, variance, place])
