"""Long tables and arrays as users give them, and what is refused."""

import datetime

import numpy as np
import pandas as pd
import pytest

from bmmjax import DynamicClustering
from bmmjax.dynamic.inputs import Layout, learn_panel_encoding, read_visits

FRAME = pd.DataFrame({"subject": np.repeat(list("cab"), 2), "time": [10, 2] * 3, "x": [1.0, 2, 4, 8, 16, 32]})


def read(frame, period=None, repeats="error"):
    visits = read_visits(frame, Layout("subject", "time", period, repeats), None)
    encoding = learn_panel_encoding(visits, True, "auto")
    return encoding.decode(encoding.encode(visits)).to_numpy().reshape(len(visits.subjects), -1), visits


@pytest.mark.parametrize(
    "times",
    [
        [10, 2],
        ["10", "2"],
        [0.5, -1.0],
        ["2024-10-01", "2024-2-1"],
        ["2024-10-01T09:00+02:00", "2024-10-01T10:00+05:00"],
        [datetime.date(2024, 10, 1), datetime.date(2023, 12, 1)],
        pd.to_datetime(["2024-10-01", "2024-02-01"]).tz_localize("Europe/Rome"),
        pd.PeriodIndex(["2024Q1", "2023Q4"], freq="Q"),
        pd.to_timedelta([10, 2], unit="D"),
        pd.Categorical(["after", "before"], ["before", "unused", "after"], ordered=True),
        pd.Categorical(["10", "2"]),
        pd.array([10, 2], "Int64"),
    ],
    ids=str,
)
def test_times_are_put_in_their_order(times):
    x, visits = read(FRAME.assign(time=pd.Series(times).iloc[[0, 1] * 3].array))
    np.testing.assert_allclose(x, [[8, 4], [32, 16], [2, 1]])
    assert visits.subjects.tolist() == list("abc")


def test_an_index_an_array_and_a_mask_give_the_same_panel():
    x = read(FRAME.drop(index=2))[0]
    assert np.isnan(x[0, 1])
    for other in (
        FRAME.drop(index=2).set_index(["subject", "time"]),
        x,
        x[..., None].tolist(),
        np.ma.masked_invalid(x),
    ):
        np.testing.assert_allclose(read(other)[0], x)


def test_periods_bin_dates_and_numbers():
    dates = ["2024-02-29", "2024-01-03", "2024-02-01", "2024-01-31", "2024-02-10", "2024-01-15"]
    for period in ("month", "M"):
        assert read(FRAME.assign(time=dates), period)[1].times.astype(str).tolist() == ["2024-01", "2024-02"]
    assert read(FRAME.assign(time=[0.3, 0.1, 0.39, 0.15, 0.31, 0.1]), 0.1)[1].times.tolist() == [0.1, 0.3]
    np.testing.assert_allclose(read(FRAME.assign(time=dates), "year", "mean")[0], [[6], [24], [1.5]])


SCATTERED = pd.DataFrame(
    {"subject": np.arange(90) // 3, "time": pd.date_range("2024", periods=90), "x": np.arange(90.0)}
)
REFUSALS = {
    "Subject a has duplicate rows at time 10: rows 2 and 3": (FRAME.assign(time=[10, 2, 10, 10, 10, 2]), {}),
    "positions 0 and 6 .and 5 more": (pd.concat([FRAME, FRAME]), {}),
    "rows 0 and 1 .* shorter period": (FRAME, {"period": 100}),
    "subject .* missing in rows 1 and 4": (FRAME.assign(subject=["c", None, "a", "a", " ", "b"]), {}),
    "time .* missing in row 5": (FRAME.assign(time=[1, 2, 1, 2, 1, np.nan]), {}),
    "cannot be ordered.*'late' in row 3": (FRAME.assign(time=[1, 2, 1, "late", 1, 2]), {}),
    "cannot be ordered.*2024 in row 0": (
        FRAME.assign(time=[2024] + ["2024-01-01", "2024-02-01"] * 2 + ["2024-01-01"]),
        {},
    ),
    "cannot be ordered.*'01/02/2024'": (FRAME.assign(time=["01/02/2024", "02/01/2024"] * 3), {}),
    "cannot be ordered.*inf in row 1": (FRAME.assign(time=[1, np.inf, 1, 2, 1, 2]), {}),
    "very few subjects.*period=": (SCATTERED, {}),
    "one subject": (FRAME[:2], {}),
    "No subject has a value at time 2": (FRAME.assign(x=[1, np.nan, 2, np.nan, 4, np.nan]), {}),
    "no column 'subject'.*subject=": (FRAME.rename(columns={"subject": "id"}), {}),
    "shape .6,.": (np.arange(6.0), {}),
    "times are numbers": (FRAME, {"period": "month"}),
    "must be one of year": (SCATTERED, {"period": 7}),
    "tails is": (FRAME, {"tails": -1}),
    "independent is": (FRAME, {"independent": "no"}),
    "group_concentration is": (FRAME, {"group_concentration": 0}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    table, options = REFUSALS[message]
    with pytest.raises(ValueError, match=message):
        DynamicClustering(**options).fit(table)


def test_draws_that_would_not_fit_in_memory_are_refused():
    with pytest.raises(ValueError, match=r"300 times and 50 columns, and the limit is 8 GB"):
        DynamicClustering().fit(np.random.default_rng(0).normal(size=(8, 300, 50)))
