"""Numbers and labels from the text of a column: any thousands separator, and never a silent guess."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.io.tables import Column, Table

MISSING = r"(?i)|na|n/a|#n/a|nan|null|none|\.|-+|\?"
_SPACED_GROUPS = r"(?<=\d)[\s'’](?=\d{3}(?!\d))"
_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|all|overall)\b")
_OTHER_MARK = {".": ",", ",": "."}


def number_column(table: Table, name: str) -> Column:
    """A column without the spaces and apostrophes that separate thousands, and with plain minus signs."""
    column = table.column(name)
    return column._replace(
        distinct=column.distinct.str.replace(_SPACED_GROUPS, "", regex=True).str.replace("−", "-")
    )


def _grouped(mark: str, groups: str) -> str:
    """A number with `mark` between thousands, such as 1,250 or 1,250.5."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){groups}(?:[{_OTHER_MARK[mark]}]\d+)?"


def _is_doubtful(values: pd.Series) -> pd.Series:
    """1.250 and 1,250 can each be read in two ways."""
    return values.str.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def decimal_mark(table: Table, columns: Sequence[Column], n_counts: int) -> str:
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


def to_numbers(table: Table, column: Column, decimal: str) -> NDArray:
    name, distinct, codes = column
    thousands = _OTHER_MARK[decimal]
    plain = distinct.mask(
        distinct.str.fullmatch(_grouped(thousands, "+")), distinct.str.replace(thousands, "")
    )
    is_misplaced = plain.str.contains(thousands, regex=False)
    numbers = pd.to_numeric(plain.str.replace(decimal, ".").mask(is_misplaced), errors="coerce")
    if (is_text := (numbers.isna() & ~distinct.str.fullmatch(MISSING)).to_numpy()).any():
        row = int(is_text[codes].argmax())
        raise ValueError(
            f"{table.place(row)}, {name} is {distinct[codes[row]][:40]!r}, which is not a number. "
            "Write it without units, or remove the line if it is a note or a second header."
        )
    return numbers.to_numpy(float)[codes]


def to_labels(table: Table, column: Column) -> pd.Series:
    name, distinct, codes = column
    if (is_empty := (distinct == "").to_numpy()).any():
        raise ValueError(
            f"{table.place(int(is_empty[codes].argmax()))}, {name} is empty. Give the row a label."
        )
    merged, labels = pd.factorize(distinct.str.normalize("NFC"))
    return pd.Series(pd.Categorical.from_codes(merged[codes], labels), name=name)


def refuse_totals(table: Table, columns: Sequence[NDArray]) -> None:
    """A first or last row of totals would be fitted as one huge observation."""
    values = np.nan_to_num(np.transpose(columns))
    for row in {0, len(values) - 1}:
        is_sum = np.isclose(2 * values[row], values.sum(axis=0), rtol=1e-9, atol=0)
        is_labelled = any(_TOTAL.match(str(cell)) for cell in table.cells.iloc[row])
        is_telling = is_sum & (values[row] != 0)
        is_unlikely = is_sum.all() and len(columns) > 1 and np.count_nonzero(values.any(axis=1)) > 4
        if len(values) > 2 and is_telling.any() and (is_labelled or is_unlikely):
            raise ValueError(
                f"{table.place(row)}, the numbers are the sums of all other rows, so this looks like a "
                "row of totals. Remove it, or move it between other rows if it is an observation."
            )
