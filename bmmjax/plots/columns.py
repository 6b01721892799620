"""The columns of a table that a plot shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._tables.encoding import as_numbers


def table_of(model: Any, X: Any, first: int = 0) -> pd.DataFrame:
    """X under the model's names for its columns, from the `first` on."""
    check_is_fitted(model)
    return model._encoding.align(X, model._encoding.columns[first:])


def title_of(column: Any) -> str:
    """An array's columns have only numbers."""
    return column if isinstance(column, str) else f"column {column}"


def numbers_of(frame: pd.DataFrame, names: Sequence[Any]) -> pd.DataFrame:
    return pd.DataFrame({name: as_numbers(frame[name]) for name in names}, pd.RangeIndex(len(frame)))


def check_columns(columns: Any, numeric: Sequence[Any], most: int) -> list[Any]:
    names = list(columns) if isinstance(columns, list | tuple | pd.Index | np.ndarray) else [columns]
    if not 0 < len(set(names)) == len(names) <= most or any(name not in numeric for name in names):
        count = "one" if most == 1 else "one or two"
        raise ValueError(f"{columns!r} must be {count} of the numeric columns {list(numeric)[:20]}.")
    return names


def most_telling(numbers: pd.DataFrame, labels: NDArray, count: int) -> list[Any]:
    """The columns that separate the `labels` best. Each is judged by what it adds to those before it."""
    rest, chosen = (numbers - numbers.mean()) / numbers.std(), list[Any]()
    for _ in range(min(count, numbers.shape[1])):
        between = (rest.groupby(labels).transform("mean").where(rest.notna()) ** 2).mean()
        share = between / ((rest**2).mean() + 0.05) * rest.notna().mean()
        chosen.append(best := share.fillna(0).drop(chosen).idxmax())
        known = rest[best].fillna(0)
        rest = rest - np.outer(known, rest.fillna(0).T @ known / max(known @ known, 1e-300))
    return [name for name in numbers if name in chosen]


def choose_columns(columns: Any, numbers: pd.DataFrame, labels: NDArray, most: int) -> list[Any]:
    """The `columns` that the user named, or else the most telling."""
    if columns is None:
        return most_telling(numbers, labels, most)
    return check_columns(columns, list(numbers), most)


def grid_over(values: Any, margin: float, size: int) -> NDArray:
    """Evenly spaced points over the values, and a little beyond them. Gross outliers are left outside."""
    known = np.asarray(values, float)[~np.isnan(values)]
    if not len(known):
        raise ValueError("The column has no values, so there is nothing to draw. Choose another.")
    inner_low, inner_high = np.quantile(known, [0.02, 0.98])
    reach = 2 * (inner_high - inner_low) or np.inf
    inside = known[(known >= inner_low - reach) & (known <= inner_high + reach)]
    extra = margin * np.ptp(inside) if np.ptp(inside) else 0.5
    return np.linspace(inside.min() - extra, inside.max() + extra, size)
