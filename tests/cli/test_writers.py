import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bmmjax._runtime.atomic_files import replacing
from bmmjax.cli.readers.feature_tables import read_features
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.writers import write_rows, write_table

COUNTS = "h,n\n1,5\n2,5\n"


def read_back(path):
    return pd.read_excel(path, dtype=object) if path.suffix == ".xlsx" else pd.read_parquet(path)


def test_written_text_is_never_a_formula(tmp_path):
    write_table(
        pd.DataFrame({"=name": ["=1+1", "@x", "-1", "-x", "nan"], "value": -1.5}), tmp_path / "out.csv"
    )
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=name,value", "'=1+1,-1.5", "'@x,-1.5", "-1,-1.5", "'-x,-1.5", "nan,-1.5"]


@pytest.mark.parametrize("text", ["=1", " +a", "-1+1", "-1\0a", "-1\n=a", "\t1", "＠a"])
def test_one_formula_among_plain_numbers_is_found(tmp_path, text):
    for cells in (["-1", text, "2"], [text, "-1"], ["-", None, text]):
        write_table(pd.DataFrame({"typed": cells}), tmp_path / "out.csv")
        written = (tmp_path / "out.csv").read_text("utf-8")
        assert written.count("'") == written.count(f"'{text}") == 1


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def write_half():
        with replacing(path) as temporary:
            temporary.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_text_stays_text_in_a_workbook(tmp_path):
    texts = ["=1+1", "#N/A", "007", "a\x1bb", "12345678901234567890", "a\uffffb"]
    write_table(pd.DataFrame({"=t": texts, "typed": 1.5, "x": np.inf}), tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["=t", *texts[:3], r"a\x1bb", texts[4], r"a\uffffb"]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert (sheet["B2"].value, sheet["C2"].value) == (1.5, "inf")


def test_numbers_as_typed_get_no_apostrophe(tmp_path):
    write_table(pd.DataFrame({"x": ["-1,5", "-1e-3", "-", "-1+1", "-1\n=1"]}), tmp_path / "t.tsv")
    assert pd.read_csv(tmp_path / "t.tsv", sep="\t").x.tolist() == ["-1,5", "-1e-3", "-", "'-1+1", "'-1\n=1"]


def test_long_whole_numbers_keep_their_digits_in_a_workbook(tmp_path):
    write_table(pd.DataFrame({"key": [1234567890123456789, 5]}), tmp_path / "t.xlsx")
    assert read_back(tmp_path / "t.xlsx").key.tolist() == ["1234567890123456789", 5]


@pytest.mark.parametrize("name", ["o.xlsx", "o.parquet"])
def test_ids_stay_text_and_measurements_become_numbers(tmp_path, name):
    texts = {
        "id": ["1", "2"],
        "plot": ["1.1", "1.10"],
        "well": ["12E3", "5"],
        "key": ["1234567890123456789", "1"],
    }
    pd.DataFrame(texts | {"x": ["1,50", "2"], "unused": ["0.25", "3"]}).to_csv(
        tmp_path / "t.csv", index=False
    )
    table = read_features(tmp_path / "t.csv", ["x", "key"], None, Reading()).table
    write_rows(table, pd.DataFrame({"x": [0, 1]}), tmp_path / name)
    assert read_back(tmp_path / name).to_dict("list") == texts | {
        "x": [1.5, 2],
        "unused": [0.25, 3],
        "bmmjax_x": [0, 1],
    }


@pytest.mark.parametrize("name", ["o.xlsx", "o.parquet"])
def test_the_names_of_series_stay_text(command, tmp_path, name):
    (tmp_path / "t.csv").write_text("plot,h,n\n" + "1.1,1,5\n1.10,2,5\n12E3,3,5\n" * 2)
    command("fit", tmp_path / "t.csv", "--by", "plot", "-k", 1, "-o", tmp_path / name)
    assert read_back(tmp_path / name)["plot"].tolist() == ["1.1", "1.10", "12E3"]


def test_a_compression_that_is_not_installed_is_named(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert "pip install zstandard" in command("fit", "t.csv", "-o", tmp_path / "o.csv.zst", status=2)
    assert "cannot be written" in command("fit", "t.csv", "-o", tmp_path / "o.xlsx.zip", status=2)


def test_standard_input_is_not_overwritten(command, tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text(COUNTS)
    with path.open() as redirected:
        for stream in (redirected, io.TextIOWrapper(io.BytesIO(path.read_bytes()))):
            monkeypatch.setattr(sys, "stdin", stream)
            assert "also an input" in command("fit", "-", "-o", path, status=2)
    (other := tmp_path / "o.csv").write_text("old")
    assert "2 observations" in command("fit", "-", "-k", 1, "-o", other)
    assert (path.read_text(), other.read_text()[:9]) == (COUNTS, "component")


@pytest.mark.parametrize("option", ["-o", "--save", "--rates", "--plot"])
def test_a_read_only_file_is_not_overwritten(command, tmp_path, option):
    (path := tmp_path / "kept.svg").write_text("old")
    path.chmod(0o444)
    assert "read-only" in command("fit", "t.csv", option, path, status=2)


def test_a_folder_that_is_read_is_not_written_to(command, tmp_path):
    pd.DataFrame({"h": [1], "n": [2]}).to_parquet(tmp_path / "a.parquet")
    assert "also an input" in command("fit", tmp_path, "-o", tmp_path / "a.parquet", status=2)
    assert "next time" in command("fit", tmp_path, "-o", tmp_path / "b.parquet", status=2)
    assert "next time" in command("words", tmp_path, "-o", tmp_path / "b.csv", status=2)
