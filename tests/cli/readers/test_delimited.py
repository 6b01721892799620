"""The structure and the encoding of text files."""

import csv

import numpy as np
import pandas as pd
import pytest

from bmmjax.cli.readers.count_tables import read_counts
from bmmjax.cli.readers.feature_tables import read_features
from bmmjax.cli.readers.files import Reading

X = [10.5, 17.25, 3.0, 8.75]


def read(tmp_path, content, columns=(), **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_features(tmp_path / "t.csv", columns, None, Reading(**options))


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("text", ["a;b;c;d", "a,b,c,d", "a|b", "a\tb", "a b c d", 'a "b"; c', "a\nb"])
def test_text_never_decides_the_separator(tmp_path, text, separator, quoting):
    frame = pd.DataFrame({"x": X, "tags": [text, f"{text}e"] * 2, "z": X[::-1]})
    features = read(tmp_path, frame.to_csv(sep=separator, quoting=quoting, index=False)).features
    assert features.to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ('"","dat"', '"{i}",{x}', ["dat"]),  # write.csv
        ('"";"dat"', '"{i}";{comma}', ["dat"]),  # write.csv2
        ('"dat"', '"{i}" {x}', ["dat"]),  # write.table
        ('"a" "b"', '"{i}" {x} {x}', ["a", "b"]),
        ('"a" "b"', '"{i}" {comma} {comma}', ["a", "b"]),  # with dec=","
        ('"dat"', '"{i}" {comma}', ["dat"]),
        ("id,dat", "week {i},{x}", ["dat"]),
        ('"length\n(mm)",id', "{x},{i}", ["length\n(mm)"]),  # a name that Excel wraps
        ("a\tb", "r{i}\t{x}\t{x}", ["a", "b"]),
        (",0,1", "{i},{x},{x}", ["0", "1"]),  # pandas, from an array
        ("id,2019,2020", "c{i},{x},{x}", ["2019", "2020"]),
        ("sep=,\nid,dat", "North End {i},{x}", ["dat"]),
        ("sep=;\nid;dat", "a,{i};{comma}", ["dat"]),
        ("dat", "{x}", ["dat"]),
        ("id,0,6,24", "c{i},{x},{x},{x}", ["0", "6", "24"]),
        ('"id" "dat"', '"{i}" "5\\" nail" {x}', ["dat"]),
        ("# a b", "{x} {x}", ["a", "b"]),  # numpy.savetxt
        ("# made by, us\n# today\na,b", "{x},{x}", ["a", "b"]),
    ],
)
def test_what_r_pandas_and_excel_write(tmp_path, header, row, names):
    rows = [row.format(i=i + 1, x=x, comma=str(x).replace(".", ",")) for i, x in enumerate(X)]
    assert read(tmp_path, "\n".join([header, *rows])).features.to_dict("list") == dict.fromkeys(names, X)


@pytest.mark.parametrize("marks", [['"', '"'], ['"', '"', '"'], ['"5 inch', 'x"']])
def test_stray_quotes_never_join_rows(tmp_path, marks):
    rows = [f"{i}.5,{i},{text}\n" for i, text in enumerate(["north", *marks, "south"])]
    with pytest.raises(ValueError, match="line 3, a quotation mark"):
        read(tmp_path, "x,z,site\n" + "".join(rows), ["x", "z"])


def test_skipped_and_short_rows_are_counted(tmp_path):
    features, _, table = read(tmp_path, "Title\nx,y,z\n1,2,3\n,,\n4,5\n,,\n7,8,9\n")
    np.testing.assert_array_equal(features.z, [3, np.nan, 9])
    notes = " ".join(table.reading.notes)
    assert "Skipped 2 empty rows" in notes
    assert "Skipped 1 line above the header" in notes
    assert "1 row with too few fields" in notes


@pytest.mark.parametrize("name", ["size µm", "temp °C", "Größe", "coût €", "año", "é"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_names_keep_their_letters(tmp_path, name, encoding):
    features, _, table = read(tmp_path, f"x,{name}\n1.5,2\n3,4\n".encode(encoding))
    assert list(features) == ["x", name]
    assert ("Windows-1252" in "".join(table.reading.notes)) == (encoding == "cp1252")


def test_other_encodings_are_named(tmp_path):
    content = "x,рост\n1.5,2\n3,4\n".encode("cp1251")
    assert list(read(tmp_path, content, encoding="cp1251").features) == ["x", "рост"]
    with pytest.raises(ValueError, match="line 1 cannot be decoded"):
        read(tmp_path, content, encoding="utf-8")
    with pytest.raises(ValueError, match=r"not a text file.*--encoding"):
        read(tmp_path, "x,z\n1.5,2\n3,4\n".encode("utf-32"))
    with pytest.raises(ValueError, match="--encoding is 'russian'"):
        read(tmp_path, content, encoding="russian")


@pytest.mark.parametrize("row", ["{},{}", "{};{}", "{}\t{}"])
def test_one_count_with_thousands_settles_the_others(tmp_path, row):
    rows = [("h", "n"), ("12", "1.250"), ("1.000", "4.000")]
    (tmp_path / "t.csv").write_text("\n".join(row.format(*fields) for fields in rows))
    counts = read_counts(tmp_path / "t.csv", "h", "n", None, None, Reading())
    assert (counts.successes.tolist(), counts.trials.tolist()) == ([12, 1000], [1250, 4000])
