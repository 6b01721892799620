"""A column of times: numbers, numbered waves, or dates."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.cells import MISSING, decimal_mark, number_column, per_row, refuse_empty, to_numbers
from bmmjax.cli.readers.dates import read_dates
from bmmjax.cli.readers.grids import Column, Table

_SERIAL_DAYS = (20_000, 70_000)  # 1954 to 2091, as spreadsheets count


def are_serial_dates(name: str, values: NDArray) -> bool:
    """Whether numbers are a spreadsheet's dates that lost their format. Only the name can tell."""
    known = values[~np.isnan(values)]
    is_named = re.search(r"(?i:(?<![a-z])(date|day|datum|fecha|when)(?![a-z]))|[a-z]Date", name)
    return bool(is_named and len(known) and _SERIAL_DAYS[0] < known.min() <= known.max() < _SERIAL_DAYS[1])


def _numbered_times(table: Table, name: str, decimal: str | None) -> NDArray | None:
    """Times that are all numbers, or all one word and a number, such as "week 2"."""
    column = number_column(table, name)
    worded = column.distinct.str.extract(r"^([^\W\d]+)[ _.-]?(\d{1,3})$")
    if worded[0].notna().all() and worded[0].str.casefold().nunique() == 1:
        return per_row(column, worded[1].to_numpy(float))
    if not column.distinct.str.fullmatch(r"(?!\d+\.\d\d?\.\d)[+-]?[\d.,]*\d([eE][+-]?\d+)?").all():
        return None
    values = to_numbers(table, column, decimal or decimal_mark(table, [column], n_counts=0))
    return values if np.isfinite(values).all() else None


def to_times(table: Table, column: Column, decimal: str | None = None) -> pd.Series:
    """One time a row: whole numbers, other numbers, or dates (`datetime64`, without a time zone)."""
    refuse_empty(table, column, column.distinct.str.fullmatch(MISSING), "time")
    is_compact = column.distinct.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])").all()
    numbers = None if is_compact else _numbered_times(table, column.name, decimal)
    if numbers is not None and are_serial_dates(column.name, numbers):
        days = pd.Series(numbers, name=column.name)
        return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s")
    if numbers is not None:
        is_whole = (numbers == np.round(numbers)).all() and np.abs(numbers).max() < 2**63
        return pd.Series(numbers.astype(np.int64) if is_whole else numbers, name=column.name)

    dates = read_dates(table, column)
    if (is_bad := dates.isna()).any():
        # Among numbers, it is the other value that is wrong.
        is_odd = ~column.distinct.str.fullmatch(r"[+-]?\d+([.,]\d+)?")
        row = column.first_row(is_odd if is_bad.all() and is_odd.any() else is_bad)
        raise ValueError(
            f"{table.place(row)}, {column.name} is {column.text(row)!r}, so the times cannot be put in "
            "order. Write them all as numbers, or all as dates such as 2024-01-31."
        )
    return pd.Series(dates.to_numpy()[column.codes], name=column.name)
