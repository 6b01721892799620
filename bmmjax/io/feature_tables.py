"""Numbers and categories from a table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bmmjax.estimators.table_encoding import looks_like_ids
from bmmjax.io.cells import MISSING, decimal_mark, number_column, refuse_totals, to_labels, to_numbers
from bmmjax.io.tables import Column, Table, read_table

_NUMBER = r"[+-]?(?!0\d+$|\d\d?\.\d\d?\.\d+$)[\d.,]*\d\.?(?:[eE][+-]?\d+)?"  # not 007, nor a date
_WITH_UNIT = r"[$€£]\s?-?[\d.,]*\d|-?[\d.,]*\d\s?[%$€£]|-?\d*[.,]\d+\s?[^\W\d]{1,4}|-?\d+ [^\W\d]{1,3}"
_ID_NAME = re.compile(r"(?i:|(.*[ _.-])?id|index|row|unnamed: \d+)|.*[a-z]I[Dd]")


class FeatureTable(NamedTuple):
    features: pd.DataFrame
    groups: pd.Series | None
    left_out: list[str]  # columns that look like ids
    table: Table


def _is_numeric(column: Column) -> bool:
    """Whether most of what is there is numbers. Those with units count, so that reading them is an error."""
    number = f"{_NUMBER}|{_WITH_UNIT}" if len(column.distinct) > 10 else _NUMBER
    numbers, missing = (
        column.distinct.str.fullmatch(pattern).to_numpy()[column.codes] for pattern in (number, MISSING)
    )
    return 2 * numbers.sum() > (~missing).sum()


def _is_id(name: str, values: pd.Series) -> bool:
    if _ID_NAME.fullmatch(name):
        return True
    if values.dtype == float:
        return len(values) > 10 and bool((values.diff()[1:] == 1).all())
    return looks_like_ids(values)


def _finite_numbers(table: Table, column: Column, mark: str) -> pd.Series:
    values = to_numbers(table, column, mark)
    if np.isinf(values).any():
        raise ValueError(
            f"{table.place(int(np.isinf(values).argmax()))}, {column.name} is infinite. Correct it, "
            "or leave it empty."
        )
    return pd.Series(values)


def _categories(column: Column) -> pd.Series:
    # Words such as "none" are answers more often than gaps.
    values = column.distinct.str.normalize("NFC").mask(column.distinct.str.fullmatch(r"|NA|N/A|#N/A|NaN|\?"))
    return values[column.codes].reset_index(drop=True)


def _refuse_footer(table: Table) -> None:
    if (
        len(table.header.fields) > 2
        and table.cells.iloc[-1, 1:].isna().all()
        and table.cells.iloc[:-1, 1:].notna().any(axis=1).all()
    ):
        place = table.place(len(table.cells) - 1)
        raise ValueError(
            f"{place}, only the first cell is filled, so this looks like a note. Remove the line."
        )


def read_features(path: Path, columns: Sequence[str], group: str | None, decimal: str | None) -> FeatureTable:
    """The named `columns` or, if there are none, all but the group and those that look like ids."""
    table = read_table(path, [*columns, *filter(None, [group])])
    groups = None if group is None else to_labels(table, table.column(group))
    names = list(columns) or [name for name in table.header.fields if groups is None or name != groups.name]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(
            f"The column {repeated[0]!r} of {table.source} occurs twice. Rename one, or name it once."
        )
    numeric = {name: column for name in names if _is_numeric(column := number_column(table, name))}
    mark = decimal or (decimal_mark(table, list(numeric.values()), n_counts=0) if numeric else ".")
    features = pd.DataFrame(
        {
            name: _finite_numbers(table, numeric[name], mark)
            if name in numeric
            else _categories(table.column(name))
            for name in names
        }
    )
    if numeric:
        refuse_totals(table, [features[name].to_numpy() for name in numeric])
        _refuse_footer(table)
    left_out = [] if columns else [name for name, values in features.items() if _is_id(name, values)]
    return FeatureTable(features.drop(columns=left_out), groups, left_out, table)
