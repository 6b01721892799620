"""A table in the layout that the sampler reads: equal blocks of rows, padded to a few shapes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.arrays import AnyArray
from bmmjax._numerics.shapes import bucket
from bmmjax._runtime.devices import local_devices, on_accelerator
from bmmjax.mixtures.kernels.base import Block

BLOCK = 1024
_ACCELERATOR_NUMBERS = 2**26
_ROWS_SAMPLED = 4096


class Rows(NamedTuple):
    """The first axis runs over blocks, and the last over a block's rows."""

    values: AnyArray
    observed: AnyArray
    group: AnyArray
    valid: AnyArray  # False for padding, and for rows that only have their labels drawn
    rounding_variance: AnyArray  # (columns, 1), or like the values
    position: AnyArray  # of each original row, in the flattened blocks
    given: AnyArray = None

    def block(self, index: Any) -> Block:
        variance = (
            self.rounding_variance if self.rounding_variance.ndim == 2 else self.rounding_variance[index]
        )
        given = None if self.given is None else self.given[index]
        return Block(self.values[index], self.observed[index], variance, given)


def _longest_block(numbers_per_row: int) -> int:
    """A block suits a CPU's cache. An accelerator wants as much as fits in a modest share of its memory."""
    return bucket(_ACCELERATOR_NUMBERS // numbers_per_row, BLOCK) if on_accelerator() else BLOCK


def _shape(n_rows: int, numbers_per_row: int) -> tuple[int, int]:
    """The number of blocks and their length. Tables of about one size share a shape, and so a program."""
    n_devices = len(local_devices())
    each, longest = -(-n_rows // n_devices), _longest_block(numbers_per_row)
    if each <= longest:
        return n_devices, bucket(each, 16 if each <= 16 else 256)
    blocks = -(-each // longest)
    step = 1 << max(0, blocks.bit_length() - 4)
    return n_devices * -(-blocks // step) * step, longest


def _lay_out(
    x: NDArray,
    groups: ArrayLike,
    variance: ArrayLike,
    position: NDArray,
    shape: tuple[int, int],
    given: NDArray | None = None,
) -> Rows:
    """Put each row at its `position`. The rounding variance is a number, or one per column or value."""

    def arrange(table: NDArray) -> NDArray:
        padded = np.zeros((shape[0] * shape[1], *table.shape[1:]), table.dtype)
        padded[position] = table
        return np.ascontiguousarray(np.moveaxis(padded.reshape(*shape, *table.shape[1:]), 1, -1))

    variance = np.asarray(variance, float)
    return Rows(
        arrange(np.nan_to_num(x)),
        ~arrange(np.isnan(x)),
        arrange(np.broadcast_to(np.asarray(groups, np.int32), len(x))),
        arrange(np.ones(len(x), bool)),
        arrange(variance) if variance.ndim == 2 else np.broadcast_to(variance, x.shape[1])[:, None],
        position,
        None if given is None else arrange(np.asarray(given, float)),
    )


def make_rows(
    x: NDArray,
    groups: ArrayLike | None = None,
    rounding_variance: ArrayLike = 0.0,
    given: NDArray | None = None,
    n_times: int = 1,
) -> Rows:
    """From (rows, columns) with NaN for what is missing. Rows with gaps cost more, and come first."""
    blocks, size = _shape(len(x), (x.shape[1] // n_times) ** 2 // 2 + 128 + 20 * (n_times - 1))
    position = np.arange(len(x))
    if blocks * size > BLOCK:
        order = np.argsort(np.random.default_rng(0).random(len(x)) - np.isnan(x).any(axis=1))
        position[order] = np.sort(position % blocks * size + position // blocks)
    return _lay_out(x, 0 if groups is None else groups, rounding_variance, position, (blocks, size), given)


def spaced_rows(rows: Rows) -> NDArray:
    """Some thousand rows from all over the blocks, as (rows, columns)."""
    block, row = (index[:: 1 + rows.valid.sum() // _ROWS_SAMPLED] for index in np.nonzero(rows.valid))
    return rows.values[block, :, row]


def make_class_rows(x: NDArray, classes: NDArray, rounding_variance: ArrayLike) -> Rows:
    """Every block holds one class, and the blocks of padding come last."""
    sizes = np.bincount(classes)
    typical = len(x) / len(sizes)
    size = 64 if typical < 300 else 128 if typical < 1500 else 512
    if on_accelerator():
        size = min(bucket(len(x) // len(sizes) // 2, size), _longest_block(x.shape[1] ** 2 // 2 + 1024))
    class_blocks = -(-sizes // size)
    order = np.lexsort([np.isnan(x).any(axis=1), classes])  # most blocks are then complete
    position = np.empty(len(x), int)
    gaps = class_blocks * size - sizes
    position[order] = np.arange(len(x)) + np.repeat(np.cumsum(gaps) - gaps, sizes)
    # This bound does not depend on how the rows fall to the classes, so the folds of a table share it.
    return _lay_out(x, classes, rounding_variance, position, (bucket(len(x) // size + len(sizes), 8), size))
