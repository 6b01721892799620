"""Dates as people type them. The whole column settles the order of day, month and year."""

import contextlib
import datetime
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.tables import Column, Table
from bmmjax.dynamic.waves import MONTH

ORDERS = ("dmy", "mdy", "ymd")
_CLOCK = r"(?:[ T,]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)?"
_ZONE = r"(?<=[\dM]) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLEAR = re.compile(
    rf"(?i)(?:\d{{4}}-\d\d?(?:-\d\d?)?|(?:[a-z]{{3,9}},? )?"
    rf"(?:(?:{_DAY}\.?[ -])?{MONTH},?[ -]|{MONTH} {_DAY},? )\d{{4}}){_CLOCK}"
)
_THREE_NUMBERS = re.compile(rf"(?i)(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{{4}}|\d\d?)({_CLOCK})")
_RUN_TOGETHER = re.compile(r"(\d\d?)()(\d\d)((?:19|20)\d\d|\d\d)()")
_TWO_NUMBERS = re.compile(r"(\d\d?)[./-](\d\d?)|(\d\d?)((?:19|20)\d\d)")
_MONTH_AND_NUMBER = re.compile(rf"(?i)({MONTH})[ '’-]*(\d\d)")
_SERIAL_DAYS = (20_000, 70_000)  # 1954 to 2091, as spreadsheets count


def _full_year(year: str) -> str:
    """Two digits are read as POSIX reads them, from 1969 to 2068."""
    return ("19" if int(year) >= 69 else "20") + year if len(year) == 2 else year


def _iso_week(match: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        return str(datetime.date.fromisocalendar(int(match[1]), int(match[2]), int(match[3] or 1)))
    return match[0]


# Forms that have one meaning, and how to write each of them so that the parser takes that meaning.
_RESPELLINGS = (
    (r"^(\d{4})[./](\d\d?)[./](\d\d?)", r"\1-\2-\3"),
    (r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(\d\d)$", r"\1-\2-\3"),
    (r"^(\d{4})[./M](\d\d?)$", r"\1-\2"),
    (r"^(\d\d?)[./-](\d{4})$", r"\2-\1"),
    (r"^(\d\d?)\.(19\d|20\d)$", r"\g<2>0-\1"),  # a spreadsheet drops the last zero of 11.2020
    (rf"^(\d{{4}})[ -]({MONTH})$", r"\2 \1"),
    (r"^(Q[1-4])[ /-]?(\d{4}|\d\d)$", lambda match: _full_year(match[2]) + match[1]),
    (r"^(\d{4})[ /-]?Q([1-4])$", lambda match: f"{match[1]}-{3 * int(match[2]) - 2}"),
    (r"^(\d{4})[ -]?W(\d\d?)(?:-(\d))?$", _iso_week),
    (rf"^(\d\d?) ?({MONTH}) ?(\d{{4}})$", r"\1 \2 \3"),
)


def are_serial_dates(name: str, values: NDArray) -> bool:
    """Whether numbers are a spreadsheet's dates that lost their format. Only the name can tell."""
    if not re.search(r"(?i:(?<![a-z])(date|day|datum|fecha|when)(?![a-z]))|[a-z]Date", name):
        return False
    known = values[~np.isnan(values)]
    return bool(len(known) and _SERIAL_DAYS[0] < known.min() <= known.max() < _SERIAL_DAYS[1])


def _year_first(text: str, order: str) -> str:
    """A date whose meaning depends on the order of its parts, with a year of four digits."""
    if match := _TWO_NUMBERS.fullmatch(text):
        first, second = filter(None, match.groups())
        return f"{_full_year(first)}-{second}" if order == "ymd" else f"{_full_year(second)}-{first}"
    if match := _THREE_NUMBERS.fullmatch(text) or _RUN_TOGETHER.fullmatch(text):
        parts = dict(zip(order, match.group(1, 3, 4), strict=True))
        return f"{_full_year(parts['y'])}-{parts['m']}-{parts['d']}{match[5]}"
    if match := re.fullmatch(rf"(?i)(\d\d?)[ -]?({MONTH})[ -]?(\d\d)({_CLOCK})", text):
        day, year = match.group(3, 1) if order == "ymd" else match.group(1, 3)
        return f"{day} {match[2]} {_full_year(year)}{match[4]}"
    if match := _MONTH_AND_NUMBER.fullmatch(text):
        return f"{match[1]} {_full_year(match[2])}"
    return text


def _parse(texts: pd.Series) -> pd.Series:
    return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)


def parse_dates(texts: pd.Series, order: str) -> pd.Series:
    """Each text as a date, or NaT if it is none. `order` applies where the form leaves it open."""
    parts = texts.str.extract(rf"(?is)^(.*:\d\d(?:\.\d+)?(?: ?[AP]M)?)({_ZONE})$")
    texts, zones = parts[0].fillna(texts), parts[1].fillna("")
    for pattern, replacement in _RESPELLINGS:
        texts = texts.str.replace(f"(?i){pattern}", replacement, regex=True)
    texts = texts.map(lambda text: _year_first(text, order)).astype(object)
    # The parser would guess at anything else, and would swap a month above 12 with the day.
    texts = texts.where(texts.str.fullmatch(_CLEAR) & ~texts.str.match(r"\d{4}-(1[3-9]|[2-9]\d)"))
    local = _parse(texts)
    universal = _parse(texts + zones) if zones.any() else local
    # Offsets within an hour of each other are one place's summer and winter, and its clock is meant.
    offsets = local - universal
    return universal if offsets.max() - offsets.min() > pd.Timedelta(hours=1) else local


def in_same_order(first: pd.Series, second: pd.Series) -> bool:
    return first.rank().tolist() == second.rank().tolist()


def _plausible(texts: pd.Series, readings: dict[str, pd.Series]) -> list[pd.Series]:
    """Those readings of a whole column that custom does not rule out."""
    readings, marks = dict(readings), set(texts.str.extract(_THREE_NUMBERS)[1].dropna())
    if marks == {"."} and "dmy" in readings:  # nobody writes the month first between points
        readings.pop("mdy", None)
    year_last, year_first = readings.get("dmy", readings.get("mdy")), readings.get("ymd")
    # Except between dashes, a short year nearly always comes last, unless the dates speak against it.
    if year_last is not None and year_first is not None and "-" not in marks:
        is_compact = 3 * (year_last.max() - year_last.min()) < year_first.max() - year_first.min()
        if is_compact or in_same_order(year_last, year_first) or texts.str.contains("[A-Za-z]{3}").all():
            del readings["ymd"]
    return list(readings.values())


def _refuse_days_as_years(table: Table, column: Column, dates: pd.Series) -> None:
    """Jan-23 and 01/23 are months of 2023, unless they may be days of a year that is not given."""
    is_short = column.distinct.str.fullmatch(rf"(?i)({MONTH}[ -]*|\d\d?[./-])\d\d?")
    dates = dates[is_short]
    days, months = dates.dt.year % 100, dates.dt.month
    are_consecutive = days.max() - days.min() < days.nunique()
    if is_short.any() and not (
        are_consecutive or days.max() > 31 or in_same_order(dates, 100 * months + days)
    ):
        raise ValueError(
            f"{table.quote(column, is_short)}, which may end in a year or in a day. Write dates as "
            "2024-01-31, or add --date-order mdy if it ends in a year."
        )


def read_dates(table: Table, column: Column) -> pd.Series:
    """The date of each distinct value, or NaT for what is none."""
    texts = column.distinct
    if order := table.reading.date_order:
        return parse_dates(texts, order)
    if texts.str.match(r"\d{4}-").all():
        return parse_dates(texts, "ymd")
    readings = {order: parse_dates(texts, order) for order in ORDERS}
    complete = {order: dates for order, dates in readings.items() if dates.notna().all()}
    if not complete:
        day_first, month_first = readings["dmy"].notna(), readings["mdy"].notna()
        if (day_first | month_first).all():
            raise ValueError(
                f"{table.quote(column, ~day_first)}, but elsewhere it is "
                f"{column.text(column.first_row(~month_first))!r}, so days and months are in both orders. "
                "Write dates as 2024-01-31."
            )
        return max(readings.values(), key=pd.Series.count)
    dates, *others = _plausible(texts, complete)
    for other in others:
        if (differs := dates != other).any():
            code = column.codes[column.first_row(differs)]
            raise ValueError(
                f"{table.quote(column, differs)}, which can be {dates[code]:%Y-%m-%d} or "
                f"{other[code]:%Y-%m-%d}, and no date in the column shows whether the year, the day or the "
                "month comes first. Say which with --date-order dmy, mdy or ymd."
            )
    _refuse_days_as_years(table, column, dates)
    return dates
