"""Users' labels: finding them among known ones, naming a row in a message, and checking the rows' order."""

import contextlib
import datetime
import math
import numbers
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Place = Callable[[int], str]
"""Names the place of the value at a position, such as "Row 3"."""


def _meaning(label: Any) -> Any:
    """What a value has in common across dtypes: 1, 1.0, True and "1" are one value."""
    if isinstance(label, str):
        label = {"true": "1", "false": "0"}.get(label.lower(), label)
        for parse in (int, float, datetime.datetime.fromisoformat):
            with contextlib.suppress(ValueError):
                return _meaning(parse(label))
    elif isinstance(label, datetime.date):
        return pd.Timestamp(label)
    elif isinstance(label, numbers.Number) and not isinstance(label, numbers.Integral | complex):
        mantissa, exponent = math.frexp(number := float(label))  # type: ignore[arg-type]
        # Fractions are compared in single precision, whatever their size.
        return number if number.is_integer() else math.ldexp(np.float32(mantissa), exponent)
    return label


def find_labels(known: Any, values: Any) -> NDArray:
    """The position of each of `values` among the `known` labels, or −1, whatever the dtypes of the two.

    Two texts match only if they are equal, so that the ids "1.1" and "1.10" stay apart.
    """
    labels = pd.Series(known).tolist()
    codes, distinct = pd.factorize(pd.Series(values, dtype=object if isinstance(values, list) else None))
    exact = {label: position for position, label in enumerate(labels)}
    found = np.array([*(exact.get(value, -1) for value in distinct), -1])
    if (found[:-1] < 0).any():
        counts = Counter(meanings := list(map(_meaning, labels)))
        clear = {meaning: position for position, meaning in enumerate(meanings) if counts[meaning] == 1}
        for code, value in enumerate(distinct):
            position = clear.get(_meaning(value), -1) if found[code] < 0 else -1
            if position >= 0 and not (isinstance(value, str) and isinstance(labels[position], str)):
                found[code] = position
    return found[codes]


def row_namer(values: Any) -> Place:
    """Rows are named by position, and by label too where a pandas object has labels."""

    def name(row: int) -> str:
        index = getattr(values, "index", None)
        is_labelled = isinstance(index, pd.Index) and not index.equals(pd.RangeIndex(len(index)))
        label = f" (label {values.index[row : row + 1].tolist()[0]!r})" if is_labelled else ""
        return f"In row {row}{label}"

    return name


def _are_misaligned(one: Any, other: Any) -> bool:
    are_labelled = isinstance(one, pd.Index) and isinstance(other, pd.Index)
    if not are_labelled or len(one) != len(other) or one.equals(other):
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
