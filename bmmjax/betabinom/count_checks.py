"""Checks of counts, with errors that name the place, the cause and the remedy."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._tables.row_labels import Place, check_same_order, row_namer

MAX_TRIALS = 10**10


class Names(NamedTuple):
    """What the user calls the three kinds of value."""

    successes: str = "h"
    trials: str = "n"
    weight: str = "sample_weight"


def as_numbers(values: Any, name: str) -> NDArray:
    """A NumPy array of real numbers, with NaN for what is missing."""
    try:
        array = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths. Give a rectangular array.") from error
    if array.dtype.kind in "OUS":
        numbers = pd.to_numeric(pd.Series(array.ravel(), dtype=object), errors="coerce")
        is_text = numbers.isna().to_numpy() & ~pd.isna(array.ravel())
        if is_text.any():
            row = np.unravel_index(is_text.argmax(), array.shape or (1,))[0]
            found = array.ravel().tolist()[is_text.argmax()]
            raise ValueError(
                f"In row {row}, {name} is {found!r}, which is not a number. Correct or drop the row."
            )
        array = numbers.to_numpy(float, na_value=np.nan).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} has type {array.dtype}, but must hold real numbers.")
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def without_rounding_errors(values: NDArray) -> NDArray:
    """Make whole what only floating point keeps from being whole, as in 0.29 × 100, in either precision."""
    if values.dtype.kind != "f" or np.array_equal(whole := np.rint(values), values):
        return values
    with np.errstate(invalid="ignore"):  # infinities are refused later
        is_whole = np.abs(values - whole) <= np.minimum(1e-9 + 3e-7 * np.abs(whole), 0.01)
    return np.where(is_whole, whole, values)


def _refuse(is_bad: NDArray, values: NDArray, name: str, place: Place, cause: str) -> None:
    if is_bad.any():
        position, others = int(is_bad.argmax()), int(is_bad.sum()) - 1
        shown = "missing" if np.isnan(values[position]) else f"{values[position]:.15g}"
        more = f" The same holds for {others:,} more." if others else ""
        raise ValueError(f"{place(position)}, {name} is {shown}. {cause}{more}")


def check_non_negative(values: NDArray, name: str, place: Place) -> None:
    if values.dtype.kind == "f":
        _refuse(np.isnan(values), values, name, place, "Fill it in, or drop the row.")
        _refuse(np.isinf(values), values, name, place, "It must be finite: correct it, or drop the row.")
    _refuse(values < 0, values, name, place, "It cannot be negative: correct it, or drop the row.")


def check_counts(values: NDArray, name: str, place: Place) -> None:
    check_non_negative(values, name, place)
    if values.dtype.kind == "f":
        cause = "Counts must be whole numbers: give raw counts, not rates or normalised values."
        _refuse(values != np.floor(values), values, name, place, cause)
    cause = f"That is above the limit of {MAX_TRIALS:.0e} for a count: check that this is the right column."
    _refuse(values > np.float64(MAX_TRIALS), values, name, place, cause)


def check_within_trials(h: NDArray, n: NDArray, names: Names, place: Place) -> None:
    if (is_bad := h > n).any():
        cause = (
            f"That is more than {names.trials}, which is {n[is_bad.argmax()]:.15g}. Successes cannot exceed "
            f"trials: check that the two are not swapped, and that {names.trials} counts all trials."
        )
        _refuse(is_bad, h, names.successes, place, cause)


def as_column(values: Any, name: str, length: int | None = None) -> NDArray:
    """One value per row. Given a `length`, a single number stands for every row."""
    array = as_numbers(values, name)
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1):
        raise ValueError(
            f"{name} has shape {array.shape}, but must have one value per row. "
            "For a matrix with one series per column, use bmmjax.fit_many."
        )
    if length is None:
        return array.reshape(-1)
    if array.ndim and len(array) != length:
        raise ValueError(f"{name} has {len(array):,} values for {length:,} rows. Give one value per row.")
    return np.broadcast_to(array.reshape(-1), length)


def check_series(
    h: Any, n: Any, weight: Any = None, names: Names | None = None, place: Place | None = None
) -> tuple[NDArray, NDArray, NDArray | None]:
    """Successes and trials as int64 and weights as float64, each with one value per row."""
    names, place = names or Names(), place or row_namer(h)
    successes = without_rounding_errors(as_column(h, names.successes))
    if len(successes) == 0:
        raise ValueError(f"{names.successes} is empty. Give at least one observation.")
    trials = without_rounding_errors(as_column(n, names.trials, len(successes)))
    check_same_order(h, n, names[:2])
    check_counts(successes, names.successes, place)
    check_counts(trials, names.trials, place)
    check_within_trials(successes, trials, names, place)
    if weight is not None:
        check_same_order(h, weight, names[::2])
        weight = as_column(weight, names.weight, len(successes)).astype(float)
        check_non_negative(weight, names.weight, place)
    return successes.astype(np.int64, copy=False), trials.astype(np.int64, copy=False), weight
