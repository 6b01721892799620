import datetime

import pandas as pd
import pytest

from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.panels import read_panel
from bmmjax.cli.readers.times import read_times
from bmmjax.dynamic import waves
from bmmjax.dynamic.inputs import Layout

DAYS = [pd.Timestamp("2024-02-03"), pd.Timestamp("2024-01-31")]


def read(tmp_path, *values, name="time", **options):
    (tmp_path / "t.csv").write_text("".join(f"x;{value}\n" for value in (name, *values)))
    table = read_table(tmp_path / "t.csv", [name], [name], Reading(**options))
    return read_times(table, name)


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
    table = read_table(tmp_path / name, ["stamp", "day"], [], Reading())
    assert [read_times(table, field).tolist() for field in frame] == [DAYS, DAYS]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("01/01/2024", "01/02/2024"), "line 3, time is '01/02/2024'.*day or the month comes first"),
        (("31/01/2024", "01/31/2024"), "line 3.*both orders"),
        (("2024-01-31", "2024-02-30"), "line 3, time is '2024-02-30'"),
        (("2024-01-31", "2024-31-01"), "line 3, time is '2024-31-01'"),
        (("2024-01-31", "45322"), "line 3, time is '45322'"),
        (("1", "2", "baseline"), "line 4, time is 'baseline'.*order"),
        (("23-11-25", "24-02-10"), "line 2.*2025-11-23 or 2023-11-25.*--date-order"),
        (("25-11-23", "10-02-24"), "line 2.*--date-order"),
        (("Mar-20", "Apr-03", "Apr-17"), "a year or in a day"),
        (("2023.9", "2023.10", "2023.11"), "one order as numbers and in another as dates"),
        (("11.23", "12.23", "01.24"), "one order as numbers and in another as dates"),
        (("25112023", "10022024"), "one order as numbers and in another as dates"),
        (("1123", "1223", "0124"), "one order as numbers"),
        (("98", "99", "00"), "one order as numbers"),
        (("31/12/67", "31/12/70"), "century"),
        (("before", "after"), "--time-order"),
        (("FY99", "FY00", "FY01"), "--time-order"),
        (("W51", "W52", "W01"), "--time-order"),
        (("10:30", "11:30"), "line 2"),
        (("1", "NA"), "line 3, time is missing"),
        (("1", ""), "line 3, time is empty"),
    ],
)
def test_what_cannot_be_ordered_is_refused(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, *values)


@pytest.mark.parametrize(
    "values",
    [
        ("11.2023", "12.2023", "01.2024", "02.2024"),
        ("9.2019", "11.2019", "1.202", "3.2021"),
        ("2023-11", "2023-12", "2024-01"),
        ("202311", "202312", "202401"),
        ("Nov-23", "Dec-23", "Jan-24"),
        ("Jan-23", "Feb-23", "Mar-23"),
        ("11/23", "12/23", "01/24"),
        ("2023-W52", "2024-W01", "2024-W10"),
        ("Q4 23", "Q1 24"),
        ("T1", "T2", "T10"),
        ("W01", "W04", "W26", "W52"),
        ("wave-1", "wave-2", "wave-10"),
        ("D-7", "D0", "D14"),
        ("6h", "24h", "120h"),
        ("25.11.23", "20.12.23", "15.01.24"),
        ("0.5", "1.25", "12"),
    ],
)
def test_times_come_in_their_order(tmp_path, values):
    assert read(tmp_path, *values[::-1]).rank().tolist() == list(range(len(values), 0, -1))


def test_options_answer_the_questions(tmp_path):
    assert read(tmp_path, "24-02-03", "24-01-31", date_order="ymd").tolist() == DAYS
    assert read(tmp_path, "03022024", "31012024", date_order="dmy").tolist() == DAYS
    assert read(tmp_path, "2023.9", "2023.10", date_order="ymd").dt.month.tolist() == [9, 10]
    assert read(tmp_path, "2023.9", "2023.10", as_is=True).tolist() == [2023.9, 2023.1]
    assert read(tmp_path, "after", "before", time_order=["before", "after"]).cat.codes.tolist() == [1, 0]
    with pytest.raises(ValueError, match="line 3, time is 'later', which is not among"):
        read(tmp_path, "after", "later", time_order=["before", "after"])


def test_a_date_beside_the_wave_is_not_a_feature(tmp_path):
    rows = [f"s{i % 2},T{i // 2},2024-0{1 + i // 2}-15,{i * i}.5\n" for i in range(6)]
    (tmp_path / "t.csv").write_text("who,wave,seen,x\n" + "".join(rows))
    frame, table = read_panel(tmp_path / "t.csv", Layout("who", "wave", None, "error"), [], Reading())
    assert (list(frame), table.meanings["seen"].kind) == (["who", "wave", "x"], "dates")


def test_numbered_waves_keep_their_names_in_python():
    times = waves.read_times(pd.Series(["T10", "T2", "T1", "T2"]))
    assert times.sort_values().tolist() == ["T1", "T2", "T2", "T10"]


def test_months_as_text_are_not_decimals_in_python():
    assert waves.read_times(pd.Series(["11.2023", "12.2023", "1.2024"])).is_monotonic_increasing
