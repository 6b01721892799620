import datetime
import decimal
import json
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest

from bmmjax._persistence.values import decode, encode


def again(value):
    node, arrays = encode({"value": value}, {})
    return decode(json.loads(json.dumps(node, allow_nan=False)), arrays.pop, {})["value"]


BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
LABELS = [
    *("007", "", "\ud800é\0", 7, 2**70, 7.0, float("inf"), True, None, b"\xff", ("a", 1), pd.NA, pd.NaT),
    *(np.int8(3), np.float32(0.1), np.float64("inf"), np.str_("a"), np.True_, np.datetime64("2024-01-31")),
    *(decimal.Decimal("1.50"), uuid.UUID(int=5), datetime.date(2024, 1, 31), datetime.time(9, 30)),
    *(
        datetime.datetime(2024, 1, 31, 9),
        datetime.datetime(2024, 7, 1, tzinfo=BERLIN),
        datetime.timedelta(1, 2, 3),
    ),
    *(
        pd.Timestamp("2024-01-31 00:00:00.000000001"),
        pd.Timestamp("2024-07-01", tz=BERLIN),
        pd.Timedelta("90s"),
    ),
    *(pd.Period("2024Q1"), pd.Interval(0.5, 2.0)),
]


@pytest.mark.parametrize("label", LABELS, ids=ascii)
def test_labels_keep_their_types(label):
    assert (type(again(label)), repr(again(label))) == (type(label), repr(label))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(LABELS, dtype=object, name=("a", 1)),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
        pd.Index(["a", None]),
        pd.Index(["a", "b"], dtype=object),
        pd.Index([2**60 + 1, None], dtype="Int64"),
        pd.RangeIndex(9, 0, -3),
        pd.RangeIndex(0),
        pd.CategoricalIndex(["b", None], ["z", "b"], ordered=True),
        pd.CategoricalIndex(pd.cut([1, 9], 2)),
        pd.DatetimeIndex(["2024-01-31", "2024-07-01"]).as_unit("s"),
        pd.DatetimeIndex(["2024-01-31", "2024-07-01"], tz=BERLIN),
        pd.DatetimeIndex(["2024-01-31T00:00+05:30"]),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.MultiIndex.from_product([["a"], [1, 2]], names=["g", None]),
    ],
    ids=lambda index: f"{type(index).__name__} of {index.dtype}",
)
def test_indexes_and_columns_keep_their_types(index):
    assert (type(again(index)), repr(again(index))) == (type(index), repr(index))
    frame = pd.DataFrame({0: index.to_series(index=range(len(index))), "x": 1.5})
    assert (repr(again(frame)), again(frame).dtypes.tolist()) == (repr(frame), frame.dtypes.tolist())


@pytest.mark.parametrize(
    "key", ["plain", "$array", "$tuple", "../Up", "", np.str_("a"), 7, ("a", 1)], ids=repr
)
def test_any_label_can_be_a_key(key):
    value = {key: np.arange(2)}
    assert repr(again(value)) == repr(value)


def test_arrays_are_named_by_their_place_and_never_by_users_text():
    node, arrays = encode({"draws": {"labels": np.zeros(1)}, "levels": {"../Up": np.ones(1)}}, {})
    assert node["draws"] == {"labels": {"$array": "draws/labels.npy"}}
    assert list(arrays) == ["draws/labels.npy", "levels/0/1.npy"]
