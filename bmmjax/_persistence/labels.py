"""Single values that JSON has no type for. Users' labels, categories and times can be any of them."""

import datetime
import decimal
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd


class Spelling(NamedTuple):
    """How values of exactly one type become simpler values, and back.

    `write` returns the arguments of `read`: a list of them, or a dictionary of them by name.
    """

    kind: type
    write: Callable[[Any], list[Any] | dict[str, Any]]
    read: Callable[..., Any]


def zone_name(zone: Any, moment: datetime.datetime) -> str | float | None:
    """A zone's name in the IANA database or, if it has none, its offset in seconds at that moment."""
    if zone is None:
        return None
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or zone.utcoffset(moment).total_seconds()


def zone_named(name: str | float) -> datetime.tzinfo:
    if isinstance(name, str):
        return zoneinfo.ZoneInfo(name)
    return datetime.timezone(datetime.timedelta(seconds=name))


def _read_timestamp(universal: Any, zone: str | float | None) -> pd.Timestamp:
    stamp = pd.Timestamp(universal)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone_named(zone))


def _read_datetime(text: str, zone: str | float | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zone_named(zone))


SPELLINGS = {
    "float": Spelling(float, lambda x: [repr(x)], float),  # only NaN and the infinities need this
    "bytes": Spelling(bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": Spelling(decimal.Decimal, lambda x: [str(x)], decimal.Decimal),
    "uuid": Spelling(uuid.UUID, lambda x: [str(x)], uuid.UUID),
    "date": Spelling(datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "time": Spelling(datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "datetime": Spelling(
        datetime.datetime, lambda x: [x.isoformat(), zone_name(x.tzinfo, x)], _read_datetime
    ),
    "duration": Spelling(
        datetime.timedelta, lambda x: [x.days, x.seconds, x.microseconds], datetime.timedelta
    ),
    "timestamp": Spelling(pd.Timestamp, lambda x: [x.asm8, zone_name(x.tzinfo, x)], _read_timestamp),
    "timedelta": Spelling(pd.Timedelta, lambda x: [x.asm8], pd.Timedelta),
    "period": Spelling(
        pd.Period,
        lambda x: [x.ordinal, x.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": Spelling(pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "na": Spelling(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": Spelling(type(pd.NaT), lambda _: [], lambda: pd.NaT),
}
