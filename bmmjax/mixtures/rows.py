"""A table in the layout that the sampler reads: equal blocks of rows, padded to a few shapes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.arrays import AnyArray
from bmmjax._numerics.shapes import bucket
from bmmjax._runtime.devices import local_devices, on_accelerator
from bmmjax.mixtures.kernels.base import Block

BLOCK = 1024
_ACCELERATOR_CELLS = 2**26
_ROWS_SAMPLED = 4096


class Rows(NamedTuple):
    """The first axis runs over blocks, and the last over a block's rows."""

    values: AnyArray
    observed: AnyArray
    group: AnyArray
    valid: AnyArray  # False for padding
    variance: AnyArray  # (columns, 1), or like the values
    place: AnyArray  # of each original row, in the flattened blocks; padded like them

    def block(self, index: Any) -> Block:
        variance = self.variance if self.variance.ndim == 2 else self.variance[index]
        return Block(self.values[index], self.observed[index], variance)


def _longest_block(cells_a_row: int) -> int:
    """A block suits a CPU's cache. An accelerator wants as much as fits in a modest share of its memory."""
    return bucket(_ACCELERATOR_CELLS // cells_a_row, BLOCK) if on_accelerator() else BLOCK


def _shape(n_rows: int, cells_a_row: int) -> tuple[int, int]:
    """Blocks and rows a block. Tables of about one size get one shape, and so one compiled program."""
    n_devices = len(local_devices())
    each, longest = -(-n_rows // n_devices), _longest_block(cells_a_row)
    if each <= longest:
        return n_devices, bucket(each, 16 if each <= 16 else 256)
    blocks = -(-each // longest)
    step = 1 << max(0, blocks.bit_length() - 4)
    return n_devices * -(-blocks // step) * step, longest


def lay_out(
    x: NDArray, groups: ArrayLike, variance: ArrayLike, place: NDArray, shape: tuple[int, int]
) -> Rows:
    """Put each row at its `place`. The cell variance is one number, one a column, or one a cell."""

    def arrange(table: NDArray) -> NDArray:
        padded = np.zeros((shape[0] * shape[1], *table.shape[1:]), table.dtype)
        padded[place] = table
        return np.ascontiguousarray(np.moveaxis(padded.reshape(*shape, *table.shape[1:]), 1, -1))

    variance = np.asarray(variance, float)
    return Rows(
        arrange(np.nan_to_num(x)),
        arrange(~np.isnan(x)),
        arrange(np.broadcast_to(np.asarray(groups, np.int32), len(x))),
        arrange(np.ones(len(x), bool)),
        arrange(variance) if variance.ndim == 2 else np.broadcast_to(variance, x.shape[1])[:, None],
        np.pad(place, (0, shape[0] * shape[1] - len(x))),
    )


def make_rows(
    x: NDArray, groups: ArrayLike | None = None, cell_variance: ArrayLike = 0.0, n_times: int = 1
) -> Rows:
    """From (rows, columns) with NaN for what is missing. Rows with gaps cost more, and come first."""
    blocks, size = _shape(len(x), (x.shape[1] // n_times) ** 2 // 2 + 128 + 20 * (n_times - 1))
    place = np.arange(len(x))
    if blocks * size > BLOCK:
        order = np.argsort(np.random.default_rng(0).random(len(x)) - np.isnan(x).any(axis=1))
        place[order] = np.sort(place % blocks * size + place // blocks)
    return lay_out(x, 0 if groups is None else groups, cell_variance, place, (blocks, size))


def spaced_rows(rows: Rows) -> NDArray:
    """Some thousand rows from all over the blocks, as (rows, columns)."""
    block, row = (index[:: 1 + rows.valid.sum() // _ROWS_SAMPLED] for index in np.nonzero(rows.valid))
    return rows.values[block, :, row]


def make_class_rows(x: NDArray, classes: NDArray, cell_variance: ArrayLike) -> Rows:
    """Every block holds one class, and the blocks of padding come last."""
    sizes = np.bincount(classes)
    typical = len(x) / len(sizes)
    size = 64 if typical < 300 else 128 if typical < 1500 else 512
    if on_accelerator():
        size = min(bucket(len(x) // len(sizes) // 2, size), _longest_block(x.shape[1] ** 2 // 2 + 1024))
    own_blocks = -(-sizes // size)
    order = np.lexsort([np.isnan(x).any(axis=1), classes])  # most blocks are then complete
    place = np.empty(len(x), int)
    gaps = own_blocks * size - sizes
    place[order] = np.arange(len(x)) + np.repeat(np.cumsum(gaps) - gaps, sizes)
    # This bound does not depend on how the rows fall to the classes, so the folds of a table share it.
    return lay_out(x, classes, cell_variance, place, (bucket(len(x) // size + len(sizes), 8), size))
