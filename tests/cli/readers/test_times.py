import datetime

import pandas as pd
import pytest

from bmmjax.cli.readers.tables import read_table
from bmmjax.cli.readers.times import to_times

DAYS = [pd.Timestamp("2024-02-03"), pd.Timestamp("2024-01-31")]


def read(tmp_path, *values, name="time"):
    (tmp_path / "t.csv").write_text("".join(f"x;{value}\n" for value in (name, *values)))
    table = read_table(tmp_path / "t.csv", [name])
    return to_times(table, table.column(name))


@pytest.mark.parametrize(
    "values",
    [
        ("2024-02-03", "2024-01-31"),
        ("2024/2/3", "2024.01.31"),
        ("03/02/2024", "31/01/2024"),
        ("2/3/24", "1/31/24"),
        ("2/3/2024 12:00:00 AM", "1/31/2024 0:00"),
        ("03.02.2024", "31.01.2024"),
        ("3 Feb 2024", "January 31st, 2024"),
        ("03-Feb-24", "Wed, 31 Jan 2024"),
        ("20240203", "20240131"),
        ("2024-02-03T00:00:00+02:00", "2024-01-31T00:00:00+01:00"),
        ("2024-02-03T09:00:00+09:00", "2024-01-31 00:00:00Z"),
    ],
)
def test_spellings_of_dates(tmp_path, values):
    assert read(tmp_path, *values).tolist() == DAYS


@pytest.mark.parametrize(
    "values",
    [("2024-04", "2023-10"), ("Apr 2024", "October 2023"), ("2024Q2", "Q4 2023"), ("04/2024", "2023M10")],
)
def test_months_and_quarters_are_their_first_day(tmp_path, values):
    assert read(tmp_path, *values).tolist() == [pd.Timestamp("2024-04-01"), pd.Timestamp("2023-10-01")]


def test_numbers(tmp_path):
    whole = read(tmp_path, "10", "2.0", "-1")
    assert (whole.tolist(), whole.dtype, whole.name) == ([10, 2, -1], "int64", "time")
    assert read(tmp_path, "0,5", "10").tolist() == [0.5, 10]
    assert read(tmp_path, "Week 10", "week 2").tolist() == [10, 2]
    assert read(tmp_path, "45325", "45322").tolist() == [45325, 45322]
    assert read(tmp_path, "45325", "45322", name="visit_date").tolist() == DAYS


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_stored_dates(tmp_path, name):
    frame = pd.DataFrame({"stamp": DAYS, "day": [datetime.date(2024, 2, 3), datetime.date(2024, 1, 31)]})
    (frame.to_excel if name.endswith("xlsx") else frame.to_parquet)(tmp_path / name, index=False)
    table = read_table(tmp_path / name, ["stamp", "day"])
    assert [to_times(table, table.column(own)).tolist() for own in frame] == [DAYS, DAYS]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("01/01/2024", "01/02/2024"), "line 3, time is 01/02/2024.*day or the month comes first"),
        (("31/01/2024", "01/31/2024"), "line 3.*both orders"),
        (("2024-01-31", "2024-02-30"), "line 3, time is '2024-02-30'"),
        (("2024-01-31", "2024-31-01"), "line 3, time is '2024-31-01'"),
        (("2024-01-31", "45322"), "line 3, time is '45322'"),
        (("1", "2", "baseline"), "line 4, time is 'baseline'.*order"),
        (("Jan-24", "Feb-24"), "line 2"),
        (("10:30", "11:30"), "line 2"),
        (("1", "NA"), "line 3, time is missing"),
        (("1", ""), "line 3, time is empty"),
    ],
)
def test_what_cannot_be_ordered_is_refused(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, *values)
