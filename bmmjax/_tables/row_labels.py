"""The labels of users' rows: naming a row in a message, and checking that two objects agree on the order."""

from collections.abc import Callable
from typing import Any

import pandas as pd

Place = Callable[[int], str]
"""Names the place of the value at a position, such as "Row 3"."""


def row_namer(values: Any) -> Place:
    """Rows are named by position, and by label too where a pandas object has its own."""

    def name(row: int) -> str:
        index = getattr(values, "index", None)
        is_labelled = isinstance(index, pd.Index) and not index.equals(pd.RangeIndex(len(index)))
        return f"In row {row}" + (
            f" (label {values.index[row : row + 1].tolist()[0]!r})" if is_labelled else ""
        )

    return name


def _are_misaligned(one: Any, other: Any) -> bool:
    if (
        not (isinstance(one, pd.Index) and isinstance(other, pd.Index))
        or len(one) != len(other)
        or one.equals(other)
    ):
        return False
    # Default labels say nothing about which row is which, unless the others are a shuffle of them.
    is_default = any(labels.equals(pd.RangeIndex(len(labels))) for labels in (one, other))
    return bool(one.isin(other).all() if is_default else one.isin(other).any())


def check_same_order(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Values are matched by position, which is surely wrong where one label stands at two positions."""
    for axis in ("index", "columns"):
        if _are_misaligned(getattr(first, axis, None), getattr(second, axis, None)):
            raise ValueError(
                f"{names[0]} and {names[1]} share labels in their {axis}, but in another order. "
                f"Reindex {names[1]} to match {names[0]}."
            )
