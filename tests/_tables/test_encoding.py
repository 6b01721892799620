import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from bmmjax._tables import two_valued
from bmmjax._tables.encoding import UnseenValueWarning, as_frame, learn_encoding
from bmmjax._tables.row_labels import find_labels

AGES = np.arange(20, 60)
COLUMNS = {
    "measurement": np.linspace(0.25, 10, 40),
    "count": AGES,
    "dose": np.tile([0.1, 0.3], 20),
    "flag": np.tile([0, 1], 20),
    "rate": np.tile([1000.1, 1000.2], 20),
    "truth": np.tile([True, False], 20),
    "code": pd.Categorical(np.tile([3, 1, 2, 7], 10)),
    "fraction": pd.Categorical(np.tile([0.1, 0.7, 1 / 3, 2.2], 10)),
    "constant": np.full(40, 0.1),
}
DTYPES = [
    "float32",
    "float64",
    "Float32",
    "Float64",
    "int8",
    "Int64",
    "bool",
    "boolean",
    object,
    "category",
    str,
]


def learn(**columns):
    return learn_encoding(pd.DataFrame(columns), by_name=True, is_strict=False)


def in_every_dtype(values):
    column = pd.Series(values)
    plain = pd.Series(column.tolist())
    for dtype in DTYPES:
        if "int" in str(dtype).lower() and (plain % 1 != 0).any():
            continue
        if "bool" not in str(dtype) or plain.isin([0, 1]).all():
            yield plain.astype(dtype)


@pytest.mark.parametrize("fitted_as", [None, "float32", object])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_change_of_dtype_changes_nothing(name, fitted_as):
    column = pd.Series(COLUMNS[name])
    if fitted_as is not None:
        converted = pd.Series(column.tolist()).astype(fitted_as)
        column = converted.astype("category") if column.dtype == "category" else converted
    encoding = learn(x=column)
    expected = encoding.encode(column.to_frame("x"))
    assert not np.isnan(expected).any()
    for other in in_every_dtype(COLUMNS[name]):
        np.testing.assert_allclose(encoding.encode(other.to_frame("x")), expected, atol=1e-6)
        assert not encoding.offsets(other.to_frame("x")).any()


@pytest.mark.parametrize("name", ["count", "flag"])
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "nan", "<NA>", ""])
def test_a_missing_number_stays_missing_as_text(name, gap):
    encoding, frame = learn(x=COLUMNS[name]), pd.DataFrame({"x": ["1", gap]}, dtype=object)
    assert np.isnan(encoding.encode(frame)).ravel().tolist() == [False, True]
    assert not encoding.offsets(frame).any()


@pytest.mark.parametrize(
    ("known", "values", "positions"),
    [
        (["1.1", "1.10", "007"], ["1.10", "1.100", "7", 7, 1.1], [1, -1, -1, 2, -1]),
        ([2**60, 2**60 + 1], [str(2**60 + 1), 2**60 + 2], [1, -1]),
        ([16_777_217.0, 1e-60], [16_777_216.0, 2e-60, Decimal("1e-60")], [-1, -1, 1]),
        (["True", "False"], [False, 1, None], [1, 0, -1]),
        (pd.to_datetime(["2024-01-31"]), ["2024-01-31", datetime.date(2024, 1, 31), "x"], [0, 0, -1]),
        ([("a", 1), ("b", 2)], [("b", 2), "inf", float("inf")], [1, -1, -1]),
    ],
)
def test_labels_match_by_meaning_but_different_ones_stay_apart(known, values, positions):
    assert find_labels(known, values).tolist() == positions


@pytest.mark.parametrize(
    ("texts", "odd"),
    [
        ([*map(str, AGES[:7]), "?", *map(str, AGES[7:])], r"row 7, column 'x' is '\?'"),
        (["0", "1"] * 10 + ["n/a"], "row 20, column 'x' is 'n/a'"),
        (["<0.5"] * 100 + [*map(str, AGES / 10)], "row 0, column 'x' is '<0.5'"),
        (["<0.5"] * 30 + ["0.7", "1.3"], "row 0, column 'x' is '<0.5'"),
        (["?", "05", *map(str, range(95, 115))], r"row 0, column 'x' is '\?'"),
        ([1.5, 2.5, "3,5"], "row 2, column 'x' is '3,5'"),
    ],
)
def test_text_that_is_nearly_all_numbers_is_refused_unless_declared_a_category(texts, odd):
    with pytest.raises(ValueError, match=odd):
        learn(x=texts)
    assert set(learn(x=pd.Categorical(texts)).levels["x"]) == set(texts)


def test_text_is_numbers_only_where_it_cannot_be_codes():
    encoding = learn(
        age=AGES.astype(str),
        site=np.tile(["1", "2", "3", "4"], 10),
        postcode=[f"{number % 20:05}" for number in AGES],
        children=np.tile(["1", "2", "3+", "1"], 10),
        siblings=["0", "1", "2"] * 12 + ["3-4", "5+", "0", "1"],
        declared=pd.Categorical(AGES),
    )
    assert encoding.numeric == ["age"]
    assert encoding.centre == pytest.approx(AGES.mean())
    assert list(encoding.levels) == ["site", "postcode", "children", "siblings", "declared"]


@pytest.mark.parametrize(
    ("trained", "new", "message"),
    [
        (["red", "blue"], "green", "'green', which the model has not seen. Such"),
        (pd.Categorical([1, 2]), 3, "3, which the model has not seen. Such"),
        ([5.0, 5.0], 6.0, "6.0, which the model has not seen: in training it was always 5.0"),
        (["mm", "mm"], "cm", "always mm"),
        ([np.nan, np.nan], 2.0, "always missing"),
    ],
)
def test_an_ignored_value_gives_a_warning_at_the_callers_line(trained, new, message):
    column = pd.Series(trained).repeat(10).reset_index(drop=True)
    frame = pd.DataFrame({"x": [column[0], new, None, new]}, dtype=object)
    with pytest.warns(
        UnseenValueWarning, match=f"In row 1, column 'x' is .*{message}.* 2 of 4 rows"
    ) as caught:
        x = learn(x=column).encode(frame)
    assert np.isnan(x[1:]).all()
    (record,) = caught
    assert (record.filename, record.message.column, record.message.rows.tolist()) == (__file__, "x", [1, 3])


def test_new_numbers_in_two_valued_columns():
    encoding = learn(dose=np.tile([20, 10], 20), flag=COLUMNS["flag"])
    frame = pd.DataFrame({"dose": [10, 12, 17, 30, -5, np.nan], "flag": [1, 0.25, 2, 0, 1, 0.5]})
    x, offsets = encoding.encode(frame), encoding.offsets(frame)

    def plane(x, _=None):
        return 3 * (20 - 10 * np.nan_to_num(x[:, 0])) + 7 * x[:, 1]

    expected = 3 * frame.dose.fillna(20) + 7 * frame.flag
    np.testing.assert_allclose(plane(x) + two_valued.linear_shift(plane, x, offsets), expected)
    bounded = two_valued.interpolate(plane(x), plane, x, offsets)
    np.testing.assert_allclose(bounded[[0, 2, 3, 4, 5]], [37, 58, 60, 37, 63.5])
    with pytest.raises(ValueError, match="row 1, column 'dose' is 'high', which is not a finite number"):
        encoding.encode(pd.DataFrame({"dose": [10, "high"]}))


@pytest.mark.parametrize("table", [np.empty((12, 0)), pd.DataFrame(index=range(3)), [[], []]])
def test_a_table_needs_a_column(table):
    with pytest.raises(ValueError, match="X has no columns"):
        as_frame(table)
