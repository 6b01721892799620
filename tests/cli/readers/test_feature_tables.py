import numpy as np
import pandas as pd
import pytest

from bmmjax.cli.readers.feature_tables import read_features
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.new_rows import match_levels, new_features_of


def read(tmp_path, content, columns=(), group=None, **options):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    return read_features(tmp_path / "t.csv", columns, group, Reading(**options))


def ids_of(tmp_path, content):
    return [name for name, meaning in read(tmp_path, content).table.meanings.items() if meaning.kind == "ids"]


@pytest.mark.parametrize(
    "content",
    [
        "x,y,code\n1.5,-2,007\nNA,3,none\n2.25,4,007\n",
        "x,y,code\n1.5,-2,007,\nNA,3,none,\n2.25,4,007,\n",
        "My data\n\nx;y;code\n1,5;−2;007\n;3;none\n2,25;4;007\n",
        '"",x,y,code\n1,1.5,-2,007\n2,,3,none\n3,2.25,4,007\n',
        "x,y,code\n１.５,(2),007\n<NA>,3,none\n2.25,4,007\n",
        "Exported,today,\nBy,us,\n\nx,y,code\n1.5,2-,007\n,3,none\n2.25,4,007\n",
        "x,y,code\n-,-,\n1.5,-2,007\0\n,3,none\n2.25,4,007\n",
        "Title,,,\nsample_id,x,y,code\n8,1.5,-2,007\n3,n/a,3,none\n5,2.25,4,007\n",
    ],
)
def test_saved_forms_give_the_same_features(tmp_path, content):
    features = read(tmp_path, content).features
    assert list(features.columns) == ["x", "y", "code"]
    np.testing.assert_array_equal(features[["x", "y"]], [[1.5, -2], [np.nan, 3], [2.25, 4]])
    assert features.code.tolist() == ["007", "none", "007"]


def test_ids_are_left_out_unless_they_are_named(tmp_path):
    content = "number,name,x\n" + "".join(f"{i},n{i},{i * i % 7}\n" for i in range(12))
    assert ids_of(tmp_path, content) == ["number", "name"]
    assert list(read(tmp_path, content, ["number"]).features.columns) == ["number"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3,4\n5,<LOD\n", "line 4, y is '<LOD'"),
        ("x,y\n1,2\n3,4\n5,inf\n", "line 4, y is infinite"),
        ("1,2\n3,4\n", "Add a header"),
        ("a,1,2\nb,3,4\n", "Add a header"),
        ("x,y\n" + "<0.5,1\n" * 9 + "0.7,2\n1.3,3\n", "line 2, x is '<0.5'.*limit"),
        ("x,y\n" + "<LOD,1\n" * 9 + "0.7,2\n1.3,3\n", "line 2, x is '<LOD'.*limit"),
        ("x,y\n" + "<5,1\n<5,1\n7,2\n31,3\n" * 3, "line 2, x is '<5'"),
        ("x,y\n" + "ND,1\n" * 9 + "0.7,2\n1.3,3\n2.4,3\n", "line 2, x is 'ND'.*--categorical"),
        ("g,x\na,1\nb,2.5\nTotal,3.5\n", "line 4.*totals"),
        ("g,x,y\na,1,2\nb,3,4\nSource: us,,\n", "line 4.*note"),
        ("x,y\n" + "".join(f"{i}.5 mm,1\n" for i in range(12)), "line 2.*without units"),
        ("g,x\na,1\nb,2.5\nc,3\nMean,2.17\n", "line 5.*averages"),
        ("g,x\nmale,1\nmale,2\nMale,3\nmale,5\n", "line 4, g is 'Male', but elsewhere it is spelled 'male'"),
        ("x;y\n1.250;1\n3;2\n", "line 2.*--decimal"),
        ("x,x\n1,2\n", "occurs twice"),
    ],
)
def test_errors(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_shuffled_and_thinned_row_numbers_and_padded_codes_are_ids(tmp_path):
    rows = [f"{3 * i + i % 2},{7 * i % 30},{9 * i:03},{i * i % 7}\n" for i in range(30)]
    assert ids_of(tmp_path, "case,shuffled,zip,x\n" + "".join(rows)) == ["case", "shuffled", "zip"]


def test_long_numbers_that_round_to_one_float_are_ids(tmp_path):
    rows = [f"{i * i % 7},{10**18 + 20 * i}\n" for i in range(30)]
    assert ids_of(tmp_path, "x,account\n" + "".join(rows)) == ["account"]


def test_genotypes_keep_their_case(tmp_path):
    assert read(tmp_path, "g,x\nAA,1\nAA,2\nAa,3\nAA,5\n").features.g.tolist() == ["AA", "AA", "Aa", "AA"]


@pytest.mark.parametrize("name", ["patient", "key"])
@pytest.mark.parametrize("row_names", ["", "Unnamed: 0", "X", "...1", "V1", "Unnamed: 0.1"])
def test_ids_behind_row_names(tmp_path, row_names, name):
    rows = [f"{i + 1},{1000 + i * i},{i * i % 7}\n" for i in range(30)]
    assert list(read(tmp_path, f"{row_names},{name},x\n" + "".join(rows)).features) == ["x"]


@pytest.mark.parametrize(
    "bands",
    [
        ("50-", "55-", "60-"),
        ("1", "2", "3+"),
        ("<20", "20-39", "40+"),
        ("0", "1", "2 or more"),
        ("1", "2", ">2"),
    ],
)
def test_bands_are_categories(tmp_path, bands):
    content = "band,x\n" + "".join(f"{band},{i}.5\n" for i, band in enumerate(5 * bands))
    assert read(tmp_path, content).features.band.tolist() == list(5 * bands)


def test_a_column_that_the_table_is_sorted_by_is_no_id(tmp_path):
    rows = [f"town {i},{1000 + i * i},{i * i % 7}\n" for i in range(30)]
    assert ids_of(tmp_path, "name,people,x\n" + "".join(rows)) == ["name"]


def test_a_space_that_does_not_break_is_a_space(tmp_path):
    assert read(tmp_path, "g,x\nNew York,1\nNew\xa0York,2\n").features.g.tolist() == ["New York"] * 2


def test_a_column_can_be_declared_categorical(tmp_path):
    features = read(tmp_path, "plot,x\n1.1,1\n1.10,2\nnone,4\n", categorical=["plot"]).features
    assert (features["plot"].tolist(), features["plot"].dtype) == (["1.1", "1.10", "none"], "category")


@pytest.mark.parametrize("word", ["Average", "Total", "All", "Mean"])
def test_one_word_does_not_make_a_summary(tmp_path, word):
    content = f"g,year,x\na,2000,10.1\nb,2001,17.9\na,2002,10.6\n{word},2005,17.3\n"
    assert len(read(tmp_path, content).features) == 4


@pytest.mark.parametrize(
    "content", ["g,x\na,1\nb,2.5\nc,1\nTotal,4.5\n", "g,x\nmale,1\nmale,2\nMale,3\nmale,5\n"]
)
def test_what_looks_like_a_mistake_can_be_meant(tmp_path, content):
    with pytest.raises(ValueError, match="--as-is"):
        read(tmp_path, content)
    assert len(read(tmp_path, content, as_is=True).features) == 4


def test_ids_that_are_equal_as_numbers_do_not_match():
    assert match_levels(pd.Series(["1.10", "1.1"]), ["1.1", "1.2"]).tolist() == ["1.10", "1.1"]


LEVELS = {"flag": [0.0, 1.0], "zone": ["1", "2", "north"], "ok": [True, False], "code": ["007", "7"]}


def read_new(tmp_path, content):
    (tmp_path / "new.csv").write_text(content, encoding="utf-8")
    table = read_table(tmp_path / "new.csv", ["x", "3", *LEVELS], list(LEVELS), Reading())
    return new_features_of(table, ["x", "3"], LEVELS)


def test_one_new_row_is_read_as_the_model_knows_its_columns(tmp_path):
    rows = read_new(tmp_path, "note;CODE;ok;zone;flag;3;X\n<b>;007;TRUE;2;1,0;;0,5\n")
    row = rows.iloc[0]
    assert row.drop("3").to_dict() == {"x": 0.5, "flag": 1.0, "zone": "2", "ok": True, "code": "007"}
    assert np.isnan(row["3"])


def test_new_rows_with_gaps_and_unseen_categories(tmp_path):
    with pytest.warns(UserWarning, match="line 3, zone is 'south'.*1 of 2 rows"):
        rows = read_new(tmp_path, "x,3,flag,zone,ok,code\n1,2,,North,NA,7\n1,2,,south,0,7\n")
    assert rows.flag.isna().all()
    assert (rows.zone.fillna("-").tolist(), rows.ok[1]) == (["north", "-"], False)
    with pytest.raises(ValueError, match="line 2, x is 'tall'"):
        read_new(tmp_path, "x,3,flag,zone,ok,code\ntall,2,1,1,1,7\n")
    with pytest.raises(ValueError, match="no column named 'flag'"):
        read_new(tmp_path, "x,3,zone,ok,code\n1,2,1,1,7\n")
