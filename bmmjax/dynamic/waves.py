"""A column of times as shared waves that have an order."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_PERIODS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h", "minute": "min"}
_ROWS_NAMED = 4
_LONGEST_FALL = 40
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_UNIT = r"(?:s|sec|second|min|minute|h|hr|hour|d|day|w|wk|week|m|mo|month|y|yr|year)"
_WAVE = rf"(?i)^(?!{MONTH}\W*\d)([^\W\d]*(?: [^\W\d]+)*)[ _.#]*(-?)(\d{{1,4}}(?:\.\d+)?)(?: ?({_UNIT})s?)?$"


def list_rows(rows: Any, name: Callable[[Any], str] = str) -> str:
    shown = [name(row) for row in rows[:_ROWS_NAMED]]
    if len(rows) > _ROWS_NAMED:
        shown.append(f"{len(rows) - _ROWS_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def name_rows(index: pd.Index, chosen: NDArray) -> str:
    """Such as "rows 3 and 8": by label or, where labels would not tell them apart, by position."""
    is_usable, places = index.is_unique and index.nlevels == 1, np.flatnonzero(chosen)
    noun = ("row" if is_usable else "position") + "s" * (len(places) > 1)
    return f"{noun} {list_rows(index[places] if is_usable else places)}"


def _refuse_unordered(column: pd.Series, bad: NDArray) -> None:
    if bad.any():
        raise ValueError(
            f"The times cannot be ordered: column {column.name!r} holds values such as "
            f"{column[bad].tolist()[0]!r} in {name_rows(column.index, bad)}. Give all numbers, all dates "
            "such as 2024-01-31, or an ordered pandas Categorical."
        )


def _as_dates(column: pd.Series) -> pd.Series:
    # ISO 8601 would read the number 2024 among dates as a year.
    text = column.mask(pd.to_numeric(column, errors="coerce").notna()).astype(str)
    has_zones = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d\d)$").any()
    return pd.to_datetime(text, format="ISO8601", errors="coerce", utc=bool(has_zones))


def wave_numbers(texts: pd.Series) -> NDArray | None:
    """The numbers of waves that all have the same word, such as T1, week 2 or 24h.

    The `texts` are the distinct ones, in the order in which they first appear.
    """
    parts = texts.str.extract(_WAVE)
    words = (parts[0] + parts[3].fillna("")).str.casefold()
    if parts[0].isna().any() or words.nunique() > 1 or not words.all():
        return None
    # The dash is a hyphen in wave-1 and wave-2, but a minus in D-1 and D0.
    is_hyphen = texts.str.contains(r"[^\W\d]-\d").all()
    waves = (parts[2] if is_hyphen else parts[1] + parts[2]).to_numpy(object).astype(float)
    # A count that falls from FY99 to FY00, or from W52 to W01, has begun again.
    has_restart = (
        (np.diff(waves) < -_LONGEST_FALL) & parts[2].str.fullmatch(r"0\d").to_numpy(bool)[1:]
    ).any()
    return None if has_restart else waves


def read_times(column: pd.Series) -> pd.Series:
    """Values whose order is that of time. Text must be numbers, numbered waves or ISO dates."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column
    times = (
        column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    ).infer_objects()
    if times.dtype.kind == "O" and not isinstance(times.dtype, pd.PeriodDtype):
        names = pd.Series(times.unique(), dtype=object)
        if (waves := wave_numbers(names.astype(str))) is not None and len(set(waves)) == len(waves):
            return times.astype(pd.CategoricalDtype(names[np.argsort(waves)], ordered=True))
        if names.astype(str).str.fullmatch(r"(0?[1-9]|1[0-2])\.(19|20)\d\d").all():  # months, not decimals
            times = times.astype(str).str.replace(r"(\d+)\.(\d+)", r"\2-\1", regex=True)
        times = max(pd.to_numeric(times, errors="coerce"), _as_dates(times), key=pd.Series.count)
        _refuse_unordered(column, times.isna().to_numpy())
    if times.dtype.kind in "fc":
        _refuse_unordered(column, ~np.isfinite(times.to_numpy()) | (times.dtype.kind == "c"))
    return times


def bin_times(times: pd.Series, period: Any) -> pd.Series:
    """Dates become their calendar period, and numbers the multiple of `period` at or below them."""
    if period is None:
        return times
    if times.dtype.kind in "iuf":
        if isinstance(period, bool) or not isinstance(period, numbers.Real) or not 0 < float(period) < np.inf:
            raise ValueError(
                f"period is {period!r}, but the times are numbers. Give a positive width, such as 5."
            )
        starts = (np.floor(times.astype(float) / period + 1e-9) * period).round(12)
        return starts.astype(int) if float(period).is_integer() else starts
    dates = times.dt.start_time if isinstance(times.dtype, pd.PeriodDtype) else times
    if dates.dtype.kind not in "Mm":
        raise ValueError(f"period is {period!r}, but only numbers and dates can be binned. Drop period.")
    frequency = _PERIODS.get(str(period).lower().removesuffix("s"), period)
    if frequency not in _PERIODS.values():
        raise ValueError(f"period is {period!r}, but for dates must be one of {', '.join(_PERIODS)}.")
    if dates.dtype.kind == "M":
        return dates.dt.tz_localize(None).astype("datetime64[us]").dt.to_period(frequency)
    if frequency in ("Y", "Q", "M"):
        raise ValueError(f"period is {period!r}, but durations have no calendar. Use 'week' or shorter.")
    return dates.dt.floor(frequency.replace("W", "7D"))


def refuse_thin_times(subjects_per_time: NDArray, n_subjects: int, times: pd.Index) -> None:
    usual = np.median(
        np.repeat(subjects_per_time, subjects_per_time)
    )  # over visits, so that dropout is no fault
    if (usual < 5 and 3 * usual <= n_subjects) or (usual < 30 and 10 * usual < n_subjects):
        example = "'month' or 'year'"
        if times.dtype.kind in "iuf":
            example = f"a width such as {float(f'{(times[-1] - times[0]) / 10:.1g}'):g}"
        elif times.dtype.kind == "m":
            example = "'day' or 'week'"
        raise ValueError(
            f"Most of the {len(times):,} times hold very few subjects: typically {usual:g} of "
            f"{n_subjects:,}. Times must be waves that subjects share. Bin them: set period= to {example}."
        )
