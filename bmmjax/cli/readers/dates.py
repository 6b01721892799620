"""Dates as people type them. The whole column settles whether the day or the month comes first."""

import re

import pandas as pd

from bmmjax.cli.readers.grids import Column, Table

_CLOCK = r"(?:[ T,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)?"
_ZONE = r"(?<=[\dM]) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR_LAST = re.compile(rf"(?i)^(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{{4}}|\d\d)({_CLOCK})$")
_CLEAR = re.compile(
    rf"(?i)(?:\d{{4}}-\d\d?(?:-\d\d?)?|(?:[a-z]{{3,9}},? )?"
    rf"(?:(?:{_DAY}\.?[ -])?{_MONTH},?[ -]|{_MONTH} {_DAY},? )\d{{4}}){_CLOCK}"
)
_RESPELLINGS = (
    (r"^(\d{4})[./](\d\d?)[./](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^(\d{4})[/M](\d\d?)$", r"\1-\2"),
    (r"^(\d\d?)[/-](\d{4})$", r"\2-\1"),
    (r"^(Q[1-4])[ /-]?(\d{4})$", r"\2\1"),
    (r"^(\d{4})[ /-]?Q([1-4])$", lambda match: f"{match[1]}-{3 * int(match[2]) - 2}"),
    (rf"^(\d\d?[ -]{_MONTH}[ -])(\d\d)$", lambda match: match[1] + _full_year(match[2])),
)


def _full_year(year: str) -> str:
    """Two digits are read as POSIX reads them, from 1969 to 2068."""
    return year if len(year) == 4 else ("19" if int(year) >= 69 else "20") + year


def _is_day_first(table: Table, column: Column, parts: pd.DataFrame) -> bool:
    first, second = parts[0].astype(float), parts[2].astype(float)
    day_first, month_first = first > 12, second > 12
    if day_first.any() and month_first.any():
        row, other = column.first_row(month_first), column.first_row(day_first)
        raise ValueError(
            f"{table.place(row)}, {column.name} is {column.text(row)}, but elsewhere it is "
            f"{column.text(other)}, so days and months are in both orders. Write dates as 2024-01-31."
        )
    # Nobody writes the month first between points.
    is_open = (first != second) & parts[1].isin(["/", "-"])
    if is_open.any() and not (day_first.any() or month_first.any()):
        row = column.first_row(is_open)
        raise ValueError(
            f"{table.place(row)}, {column.name} is {column.text(row)}, and no date in the column shows "
            "whether the day or the month comes first. Write dates as 2024-01-31."
        )
    return not month_first.any()


def _year_first(table: Table, column: Column, texts: pd.Series) -> pd.Series:
    parts = texts.str.extract(_YEAR_LAST)
    if parts[0].isna().all():
        return texts
    day, month = (parts[0], parts[2]) if _is_day_first(table, column, parts) else (parts[2], parts[0])
    year = parts[3].map(_full_year, na_action="ignore")
    return texts.mask(parts[0].notna(), year + "-" + month + "-" + day + parts[4])


def _parse(texts: pd.Series) -> pd.Series:
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)


def read_dates(table: Table, column: Column) -> pd.Series:
    """The date of each distinct value, or NaT for what is none."""
    parts = column.distinct.str.extract(rf"(?is)^(.*:\d\d(?:\.\d+)?(?: ?[AP]M)?)({_ZONE})$")
    texts, zones = parts[0].fillna(column.distinct), parts[1].fillna("")
    for pattern, replacement in _RESPELLINGS:
        texts = texts.str.replace(f"(?i){pattern}", replacement, regex=True)
    texts = _year_first(table, column, texts)
    # The parser would guess at anything else, and would swap a month above 12 with the day.
    texts = texts.where(texts.str.fullmatch(_CLEAR) & ~texts.str.match(r"\d{4}-(1[3-9]|[2-9]\d)"))
    local, universal = _parse(texts), _parse(texts + zones)
    # Offsets within an hour of each other are one place's summer and winter, and its clock is meant.
    offsets = local - universal
    return universal if offsets.max() - offsets.min() > pd.Timedelta(hours=1) else local
