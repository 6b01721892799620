"""Cutting and padding on the host, which bound the memory and the number of compiled programs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.devices import on_accelerator
from bmmjax._runtime.threads import in_parallel

_BLOCK_ROWS, _ACCELERATOR_BLOCK_ROWS = 512, 8192


def bucket(size: int, smallest: int) -> int:
    """The next power of two. Arrays that are padded to it share compiled programs."""
    return max(smallest, 1 << (int(size) - 1).bit_length())


def spans(total: int, most: float) -> list[slice]:
    """Slices that cover `total` items, none longer than `most` unless that is below 1."""
    step = max(int(most), 1)
    return [slice(first, min(first + step, total)) for first in range(0, total, step)]


def pieces(total: int, most: float) -> list[int]:
    """The lengths of the `spans`."""
    return [span.stop - span.start for span in spans(total, most)]


def padded(table: NDArray, *shape: int) -> NDArray:
    """The table with zeros at the end of its first axes, up to `shape`."""
    result = np.zeros((*shape, *table.shape[len(shape) :]), table.dtype)
    result[tuple(map(slice, table.shape))] = table
    return result


def block_size(n_rows: int) -> int:
    """The rows to predict in one call: enough to fill an accelerator, or few enough for a CPU cache."""
    is_large = on_accelerator() and n_rows > _ACCELERATOR_BLOCK_ROWS
    return _ACCELERATOR_BLOCK_ROWS if is_large else _BLOCK_ROWS


def map_blocks(work: Callable[[NDArray], Any], n_rows: int, size: int, axis: int = 0) -> NDArray:
    """Apply `work` to `n_rows` rows, of which there is at least one, and join its results along `axis`.

    Each call gets the numbers of exactly `size` rows, so that it compiles once. The last block is filled up
    with repeats of its rows, whose results are dropped. The blocks run on several threads, in float64.
    """

    def of_span(span: slice) -> NDArray:
        result = np.asarray(work(np.resize(np.arange(span.start, span.stop), size)))
        return result.swapaxes(0, axis)[: span.stop - span.start].swapaxes(0, axis)

    return np.concatenate(in_parallel(of_span, spans(n_rows, size)), axis)
