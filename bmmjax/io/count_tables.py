"""Counts from a table: whole numbers with any thousands separator, and never a silent guess."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.estimators.count_checks import Names, check_series
from bmmjax.io.tables import Column, Table, read_table

_MISSING = r"(?i)|na|n/a|#n/a|nan|null|none|\.|-+|\?"
_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|all|overall)\b")
_SPACED_GROUPS = r"(?<=\d)[\s'’](?=\d{3}(?!\d))"
_OTHER_MARK = {".": ",", ",": "."}


class CountTable(NamedTuple):
    successes: NDArray
    trials: NDArray
    weight: NDArray | None
    groups: pd.Series | None
    table: Table


def _grouped(mark: str, groups: str) -> str:
    """A number with `mark` between thousands, such as 1,250 or 1,250.5."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){groups}(?:[{_OTHER_MARK[mark]}]\d+)?"


def _is_doubtful(values: pd.Series) -> pd.Series:
    """1.250 and 1,250 can each be read in two ways."""
    return values.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def _decimal_mark(table: Table, columns: Sequence[Column], n_counts: int) -> str:
    """The decimal mark that the numbers show or, where they do not, the one that the separator implies."""
    values = pd.concat([column.distinct for column in columns])
    telling = values[~_is_doubtful(values)]
    shown = [
        mark
        for mark, other in _OTHER_MARK.items()
        if telling.str.fullmatch(rf"[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?|{_grouped(other, '+')}").any()
    ]
    if len(shown) == 1:
        return shown[0]

    usual = "," if table.header.separator == ";" else "."
    for position, (name, distinct, codes) in enumerate(columns):
        doubtful, has_plain = _is_doubtful(distinct), distinct.str.fullmatch(r"\d{1,3}").any()
        as_decimal = doubtful & distinct.str.contains(usual, regex=False)
        # Beside plain counts, 1.000 is hardly a 1. With none beside it, 1,000 may well be.
        unclear = as_decimal & has_plain & (position < n_counts)
        unclear |= doubtful & ~as_decimal & (not has_plain) & (table.header.separator != ",")
        if unclear.any():
            row = int(unclear.to_numpy()[codes].argmax())
            raise ValueError(
                f"{table.place(row)}, {name} is {distinct[codes[row]]}, which can be a decimal or "
                "a number of thousands. Say which mark is the decimal one, with --decimal . or --decimal ,"
            )
    return usual


def _numbers(table: Table, column: Column, decimal: str) -> NDArray:
    name, distinct, codes = column
    thousands = _OTHER_MARK[decimal]
    plain = distinct.mask(
        distinct.str.fullmatch(_grouped(thousands, "+")), distinct.str.replace(thousands, "")
    )
    is_misplaced = plain.str.contains(thousands, regex=False)
    numbers = pd.to_numeric(plain.str.replace(decimal, ".").mask(is_misplaced), errors="coerce")
    if (is_text := (numbers.isna() & ~distinct.str.fullmatch(_MISSING)).to_numpy()).any():
        row = int(is_text[codes].argmax())
        raise ValueError(
            f"{table.place(row)}, {name} is {distinct[codes[row]][:40]!r}, which is not a number. "
            "Correct it, or remove the line if it is a note or a second header."
        )
    return numbers.to_numpy(float)[codes]


def _refuse_totals(table: Table, h: NDArray, n: NDArray) -> None:
    """A row of totals would be fitted as one huge observation."""
    for row in {0, len(h) - 1}:
        if len(h) > 2 and n[row] > 0 and 2 * h[row] == h.sum() and 2 * n[row] == n.sum():
            is_labelled = any(_TOTAL.match(str(cell)) for cell in table.cells.iloc[row])
            if is_labelled or np.count_nonzero(n) > 4:
                raise ValueError(
                    f"{table.place(row)}, the counts are the sums of all other rows, so this looks like a "
                    "row of totals. Remove it, or move it between other rows if it is an observation."
                )


def _labels(table: Table, column: Column) -> pd.Series:
    name, distinct, codes = column
    if (is_empty := (distinct == "").to_numpy()).any():
        raise ValueError(
            f"{table.place(int(is_empty[codes].argmax()))}, {name} is empty. Give the row a label."
        )
    merged, labels = pd.factorize(distinct)
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), name=name)


def read_counts(
    path: Path, successes: str, trials: str, weight: str | None, by: str | None, decimal: str | None = None
) -> CountTable:
    """Read and check the named columns. Labels stay as they were typed."""
    numeric = [name for name in (successes, trials, weight) if name is not None]
    table = read_table(path, numeric if by is None else [*numeric, by])
    columns = [table.column(name) for name in numeric]
    columns = [c._replace(distinct=c.distinct.str.replace(_SPACED_GROUPS, "", regex=True)) for c in columns]
    mark = decimal or _decimal_mark(table, columns, n_counts=2)
    h, n, *frequency = (_numbers(table, column, mark) for column in columns)
    names = Names(*(column.name for column in columns))
    checked = check_series(h, n, frequency[0] if frequency else None, names, table.place)
    _refuse_totals(table, h, n)
    return CountTable(*checked, None if by is None else _labels(table, table.column(by)), table)
