"""Checks of label arrays, and their renumbering from 0."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.shapes import spans

_CHUNK_ENTRIES = 2**19


def small_spans(count: int, entries_each: int) -> list[slice]:
    """Slices of `count` rows, few enough at a time that temporary arrays stay small."""
    return spans(count, _CHUNK_ENTRIES // max(1, entries_each))


def _whole_numbers(values: ArrayLike, name: str, dimensions: tuple[int, ...], layout: str) -> NDArray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths. Give {layout}.") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty, with shape {array.shape}. Give {layout}.")
    if array.ndim not in dimensions:
        raise ValueError(f"{name} has shape {array.shape}. Give {layout}.")
    if array.dtype.kind == "O":
        array = np.array(array.tolist())
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} holds values of type {array.dtype}, but labels must be integers. Leave out missing"
            " labels, and number named ones with numpy.unique(..., return_inverse=True)."
        )
    if array.dtype.kind == "f" and (bad := ~np.isfinite(array) | (array != np.floor(array))).any():
        place = np.unravel_index(bad.argmax(), array.shape)
        raise ValueError(
            f"{name}[{', '.join(map(str, place))}] is {array[place]}, but labels must be whole numbers."
            " Give every item the integer label of its cluster."
        )
    return array


def _ranks(rows: NDArray) -> NDArray:
    """Each label's rank among the distinct labels of its row."""
    low, high = int(rows.min()), int(rows.max())
    width = high - low + 1
    if width > 256 + 4 * rows.shape[1] or max(-low, high) > 2**62:
        return np.array([np.unique(row, return_inverse=True)[1] for row in rows])
    # Labels in a narrow range need no sort.
    slots = rows.astype(np.intp)
    slots += (width * np.arange(len(rows)) - low)[:, None]
    used = np.zeros(len(rows) * width, bool)
    used[slots] = True
    return (used.reshape(-1, width).cumsum(1) - 1).astype(np.min_scalar_type(width)).take(slots)


def read_draws(draws: ArrayLike) -> NDArray:
    """Draws × items, each draw numbered from 0 without gaps, in a narrow unsigned type."""
    layout = "draws × items or chains × draws × items, with one label for every item in every draw"
    array = _whole_numbers(draws, "draws", (2, 3), layout)
    array = array.reshape(-1, array.shape[-1])
    ranks = (_ranks(array[rows]) for rows in small_spans(*array.shape))
    return np.concatenate([part.astype(np.min_scalar_type(part.max())) for part in ranks])


def read_labels(labels: ArrayLike, name: str = "labels") -> NDArray:
    """One partition, numbered from 0 without gaps in the order of its labels."""
    return _ranks(_whole_numbers(labels, name, (1,), "one label per item")[None])[0].astype(np.intp)


def check_same_items(first: NDArray, second: NDArray, first_name: str, second_name: str) -> None:
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(
            f"{first_name} has {first.shape[-1]:,} items, but {second_name} has {second.shape[-1]:,}."
            " Label the same items in both, along the last axis."
        )


def by_falling_size(labels: NDArray, weights: NDArray | None = None) -> NDArray:
    """Renumber clusters from 0 by falling size, and those of equal size by their first item."""
    _, first, cluster = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((first, -np.bincount(cluster, weights))))[cluster]
