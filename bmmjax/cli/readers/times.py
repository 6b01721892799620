"""A column of times: numbers, numbered waves, or dates."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers import dates, numbers
from bmmjax.cli.readers.labels import list_values, refuse_missing
from bmmjax.cli.readers.tables import Column, Meaning, Table
from bmmjax.dynamic.waves import wave_numbers

_NUMBER = r"(?!\d+\.\d\d?\.\d)[+-]?[\d.,]*\d([eE][+-]?\d+)?"


def _are_surely_dates(texts: pd.Series) -> bool:
    """20240131 and 11.2023 are numbers only in form."""
    are_days = texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])").all()
    are_months = texts.str.fullmatch(r"(0?[1-9]|1[0-2])\.(19[5-9]|20[0-6])\d?").all()
    return bool(are_days or (are_months and texts.str.contains(r"\.\d{3}[1-9]").any()))


def _may_be_dates(texts: pd.Series) -> bool:
    """Whether numbers have the form of dates that would come in another order."""
    if texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])").all():  # a year and a month are in order already
        return False
    if texts.str.fullmatch(r"(0[1-9]|1[0-2])\.?\d\d").all() and texts.str.match("0").any():
        return not dates.in_same_order(texts, texts.str[-2:] + texts.str[:2])  # a month, and then a year
    if texts.str.fullmatch(r"\d\d").all():  # years, such as 99 and 00
        return bool(texts.str.match("0").any() and texts.astype(int).sort_values().diff().max() > 60)
    if texts.str.fullmatch(r"\d{5,8}").all():
        readings = (dates.parse_dates(texts, order) for order in ("dmy", "mdy"))
        values = texts.astype(float)
        is_padded_or_long = texts.str.len().max() > 5
        return is_padded_or_long and any(
            x.notna().all() and not dates.in_same_order(x, values) for x in readings
        )
    parts = texts.str.extract(r"^(\d{1,4})\.(\d\d?)$")
    if parts[0].isna().any():
        return False
    values, before, after = texts.astype(float), parts[0].astype(int), parts[1].astype(int)
    # As decimals, 2023.9 comes after 2023.10.
    if after.isin([10, 11, 12]).any() and not dates.in_same_order(100 * before + after, values):
        return True
    if parts[1].str.len().min() < 2 or not before.between(1, 31).all():
        return False
    is_month_and_year = before.max() <= 12 and after.max() - after.min() < after.nunique()
    is_day_and_month = after.between(1, 12).all()
    return bool(is_month_and_year or is_day_and_month) and not dates.in_same_order(
        100 * after + before, values
    )


def _numbered_times(table: Table, column: Column) -> NDArray | None:
    """Each row's time as a number, unless the times are dates."""
    texts, reading = column.distinct, table.reading
    if (waves := wave_numbers(texts)) is not None:
        return waves[column.codes]
    tidy = numbers.number_column(table, column.name)
    if not tidy.distinct.str.fullmatch(_NUMBER).all() or _are_surely_dates(texts):
        return None
    if reading.date_order and dates.parse_dates(texts, reading.date_order).notna().all():
        return None
    if not reading.as_is and _may_be_dates(texts):
        reading.suspect(
            f"In {table.source}, {column.name} has values such as {list_values(texts.tolist())}, which come "
            "in one order as numbers and in another as dates. Write dates as 2024-01-31, or use "
            "--date-order or --time-order. Otherwise the order is that of the numbers."
        )
    return numbers.read_numbers(table, [], [tidy])[0]


def _dated_times(table: Table, column: Column) -> NDArray:
    found = dates.read_dates(table, column)
    if (is_bad := found.isna()).any():
        # Among numbers, it is the other value that is wrong.
        is_odd = ~column.distinct.str.fullmatch(r"[+-]?\d+([.,]\d+)?")
        raise ValueError(
            f"{table.quote(column, is_odd if is_bad.all() and is_odd.any() else is_bad)}, so the times "
            "cannot be put in order. Write them all as numbers or as dates such as 2024-01-31, or list "
            "them in order, as in --time-order before,during,after."
        )
    is_late = (found.dt.year > 2050) & ~column.distinct.str.contains(r"20[56]\d")
    if is_late.any() and found.min().year < 2000:
        raise ValueError(f"{table.quote(column, is_late)}, whose century is unclear. Write years in full.")
    return found.to_numpy()[column.codes]


def _listed_times(table: Table, column: Column) -> pd.Series:
    order = pd.Index(table.reading.time_order).unique()
    if (is_absent := ~column.distinct.isin(order)).any():
        raise ValueError(f"{table.quote(column, is_absent)}, which is not among the times {order.tolist()}.")
    return pd.Series(pd.Categorical(column.distinct[column.codes], order, ordered=True))


def read_times(table: Table, name: str) -> pd.Series:
    """Each row's time: a number, a date without a time zone, or a name in the order that was listed."""
    column = table.column(name)
    refuse_missing(table, column, column.distinct.str.fullmatch(numbers.MISSING), "time")
    if table.reading.time_order:
        times = _listed_times(table, column)
    elif (values := _numbered_times(table, column)) is None:
        times = pd.Series(_dated_times(table, column))
    elif dates.are_serial_dates(column.name, values):
        times = pd.to_datetime(pd.Series(values), unit="D", origin="1899-12-30").dt.round("s")
    else:
        is_whole = (values == np.round(values)).all() and np.abs(values).max() < 2**63
        times = pd.Series(values.astype(np.int64) if is_whole else values)

    in_order = column.distinct.to_numpy()[column.codes[times.drop_duplicates().sort_values().index]]
    span = f"{times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}, " if times.dtype.kind == "M" else ""
    table.meanings[column.name] = Meaning("times", f"{span}in the order {list_values(in_order.tolist())}")
    return times.rename(column.name)


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column is dates, in any order of day, month and year."""
    texts = table.column(name, n_rows=500).distinct
    texts = texts[~texts.str.fullmatch(numbers.MISSING).astype(bool)].reset_index(drop=True)
    if texts.empty or not re.search(r"\d", texts[0]):
        return False
    if texts.str.fullmatch(_NUMBER).all():
        serial = pd.to_numeric(texts, errors="coerce").to_numpy(float)
        return _are_surely_dates(texts) or dates.are_serial_dates(name, serial)
    # Two short numbers, as in 10-12, are as likely to be a band.
    is_long = not texts.str.fullmatch(r"\d\d?[./-]\d\d?").any()
    return is_long and any(dates.parse_dates(texts, order).notna().mean() > 0.9 for order in dates.ORDERS)
