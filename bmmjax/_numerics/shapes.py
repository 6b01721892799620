"""Cutting and padding on the host, which bound the memory and the number of compiled programs."""

import numpy as np
from numpy.typing import NDArray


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
    """With zeros at the end of its first axes, up to `shape`."""
    result = np.zeros((*shape, *table.shape[len(shape) :]), table.dtype)
    result[tuple(map(slice, table.shape))] = table
    return result
