"""Workbooks and Parquet files."""

import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bmmjax.cli.readers import tables, workbooks
from bmmjax.cli.readers.count_tables import read_counts
from bmmjax.cli.readers.feature_tables import read_features
from bmmjax.cli.readers.files import STANDARD_INPUT, Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.matrices import read_list
from bmmjax.cli.writers import write_table

FRAME = pd.DataFrame(
    {
        "code": ["007", "120", None, "007"],
        "x": [1.25, np.nan, 0.1 + 0.7, -1234.567],
        "n": [1250, 3, 3, 40],
        "ok": [True, False, True, True],
    }
)
COUNTS = [["h", "n"], [1, 5], [2, 6], [0, 7]]


def workbook(path, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if change:
        change(sheet)
    book.save(path)
    return path


def features(path, decimal=None):
    return read_features(path, [], None, Reading(decimal=decimal)).features


@pytest.mark.parametrize(
    "name", ["t.xlsx", "T.XLSX", "t.parquet", "t.tsv.gz", "t.csv.bz2", "t.tsv.xz", "t.zip"]
)
def test_every_format_gives_what_csv_gives(tmp_path, monkeypatch, name):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    expected = features(tmp_path / "t.csv")
    assert expected.code.astype(object).fillna("").tolist() == ["007", "120", "", "007"]
    write_table(FRAME, tmp_path / name)
    pd.testing.assert_frame_equal(features(tmp_path / name), expected, rtol=1e-15, atol=0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / name).read_bytes())))
    pd.testing.assert_frame_equal(features(STANDARD_INPUT), expected)


def test_stored_numbers_have_no_decimal_mark(tmp_path):
    path = workbook(tmp_path / "t.xlsx", s=[["x", "y"], [1.234, "1,5"], ["2,5", 2.125], [4, 3]])
    for decimal in (None, ","):
        assert features(path, decimal).values.tolist() == [[1.234, 1.5], [2.5, 2.125], [4, 3]]


def test_a_sheet_as_people_lay_it_out(tmp_path):
    rows = [[], [None, "Survey"], [], [None, "g", "H", "n "], [None, 7, 1, 5], [None, None, 2, "1,250"]]

    def change(sheet):
        sheet["B5"].number_format = "000"
        sheet.merge_cells("B5:B6")

    path = workbook(tmp_path / "t.xlsx", change, notes=[["Read me"]], data=rows)
    counts = read_counts(path, "h", "n", None, "g", Reading())
    assert (counts.groups.tolist(), counts.trials.tolist()) == (["007", "007"], [5, 1250])
    assert counts.table.place(1).endswith("t.xlsx, sheet 'data', row 6")


def test_two_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=COUNTS, b=[*COUNTS, [3, 3]], notes=[["By", "us"], ["Year", 2024]])
    for wanted in (["h"], []):
        with pytest.raises(ValueError, match=r"sheets 'b', 'a'\. Choose one, as in .*t\.xlsx#b"):
            read_table(path, wanted, [], Reading())
    assert len(read_table(tmp_path / "t.xlsx#a", [], [], Reading()).cells) == 3
    with pytest.raises(ValueError, match="no such sheet"):
        read_table(tmp_path / "t.xlsx#c", [], [], Reading())


def test_a_formula_without_a_value_is_not_missing(tmp_path):
    with pytest.raises(ValueError, match="cell B5, the formula has no stored value"):
        features(workbook(tmp_path / "t.xlsx", s=[*COUNTS, [1, "=A5*2"]]))


def test_parquet_keeps_long_ids_and_leaves_out_its_index(tmp_path):
    ids = pd.array([2**60 + 1, None, 2**60 + 3], "Int64")
    pd.DataFrame({"key": ids, "x": [0.5, 1, 2]}, index=[9, 4, 7]).to_parquet(tmp_path / "t.parquet")
    assert read_list(tmp_path / "t.parquet", "key", (3,), Reading()) == [str(2**60 + 1), "", str(2**60 + 3)]
    assert list(features(tmp_path / "t.parquet")) == ["key", "x"]


@pytest.mark.parametrize(("name", "message"), [("t.xlsx", "whole .xlsx"), ("t.parquet", "whole Parquet")])
def test_cut_files(tmp_path, name, message):
    write_table(FRAME, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=message):
        features(path)


def test_other_archives_and_old_workbooks(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "h,n\n1,2\n")
        archive.writestr("u.csv", "h,n\n1,2\n")
    with pytest.raises(ValueError, match=r"not a whole \.xlsx"):
        features(tmp_path / "t.zip")
    (tmp_path / "t.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    with pytest.raises(ValueError, match=r"old \.xls"):
        features(tmp_path / "t.xls")


def test_parquet_without_pyarrow_names_the_extra(tmp_path, monkeypatch):
    write_table(FRAME, tmp_path / "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ValueError, match=r"bmmjax\[parquet\]"):
        features(tmp_path / "t.parquet")


def test_small_files_that_stand_for_huge_tables_are_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path / "t.xlsx", lambda sheet: sheet.cell(1_000_000, 16_000, 1), s=COUNTS)
    with pytest.raises(ValueError, match=f"limit of {workbooks.MAX_CELLS:,} cells"):
        features(path)
    text = ",".join(f"c{i}" for i in range(20_000)) + "\n1,2" * 100_000
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    with pytest.raises(ValueError, match=f"limit is {tables.MAX_CELLS:,} cells"):
        read_table(tmp_path / "t.csv.gz", ["c1"], [], Reading())
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="once unpacked"):
        features(path)


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    frame = pd.DataFrame({"site": ["007", "007", "a b"], "x": [0.5, 1.5, 4.0]})
    frame.to_parquet(tmp_path / "t", partition_cols=["site"], index=False)
    (tmp_path / "t" / "_SUCCESS").touch()
    assert features(tmp_path / "t").to_dict("list") == frame.to_dict("list")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match=r"a folder without \.parquet files"):
        features(tmp_path / "empty")
