"""Numbers and labels from the text of a column, and never a silent guess."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.grids import Column, Table

MISSING = r"(?i)|na|n/a|n\.a\.?|#n/a|<na>|nan|nat|null|none|missing|\\n|\.|[-–—]+|\?"
_SPACED_GROUPS = r"(?<=\d)[\s'’](?=\d{3}(?!\d))"
_NEGATIVE = r"^(?:\(([\d.,]*\d)\)|([\d.,]*\d)-|–([\d.,]*\d))$"
_PLAIN_SIGNS = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
_DOUBTFUL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.250 and 1,250 can each be read in two ways
_OTHER_MARK = {".": ",", ",": "."}


def _lines(values: pd.Series) -> str:
    """All values as one text, which is searched much faster than each by itself."""
    return "\n".join(values.tolist()) + "\n"


def _has_only(text: str, allowed: str) -> bool:
    return not text.encode().translate(None, f"0123456789eE+-\n{allowed}".encode())


def number_column(table: Table, name: str) -> Column:
    """A column without the spaces and apostrophes that separate thousands, and with plain signs."""
    column = table.column_with_numbers(name)
    if _has_only(text := _lines(column.distinct), ".,NAan") and "-\n" not in text:
        return column
    plain = column.distinct.str.translate(_PLAIN_SIGNS).str.replace(_SPACED_GROUPS, "", regex=True)
    return column._replace(distinct=plain.str.replace(_NEGATIVE, r"-\1\2\3", regex=True))


def _grouped(mark: str) -> str:
    """A number with `mark` between thousands, such as 1,250 or 1,250.5, or in lakhs as 1,25,000."""
    groups = rf"(?:[{mark}]\d{{3}})+" + (r"|(?:,\d\d)+,\d{3}" if mark == "," else "")
    return rf"[+-]?[1-9]\d{{0,2}}(?:{groups})(?:[{_OTHER_MARK[mark]}]\d+)?"


def _shows_decimal(text: str, mark: str) -> bool:
    other = _OTHER_MARK[mark]
    forms = [rf"[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?"] * (mark in text) + [_grouped(other)] * (other in text)
    return bool(forms and re.search(rf"(?m)^(?!{_DOUBTFUL}$)(?:{'|'.join(forms)})$", text))


def decimal_mark(table: Table, columns: Sequence[Column], n_counts: int) -> str:
    """The decimal mark that the numbers show or, where they do not, the one that the separator implies."""
    texts = [_lines(column.distinct) for column in columns]
    shown = [mark for mark in _OTHER_MARK if any(_shows_decimal(text, mark) for text in texts)]
    if len(shown) == 1:
        return shown[0]

    usual = "," if table.header.separator == ";" else "."
    for position, column in enumerate(columns):
        doubtful, is_count = column.distinct.str.fullmatch(_DOUBTFUL), position < n_counts
        is_plain_count = is_count and column.distinct.str.fullmatch(r"\d{1,3}").any()
        as_decimal = doubtful & column.distinct.str.contains(usual, regex=False)
        # Beside plain counts, 1.000 is hardly a 1. With none beside it, 1,000 may well be.
        unclear = as_decimal & is_plain_count
        unclear |= doubtful & ~as_decimal & (not is_plain_count) & (table.header.separator != ",")
        if unclear.any():
            row = column.first_row(unclear)
            raise ValueError(
                f"{table.place(row)}, {column.name} is {column.text(row)}, which can be a decimal or "
                "a number of thousands. Say which mark is the decimal one, with --decimal . or --decimal ,"
            )
    return usual


def parse_numbers(texts: pd.Series, decimal: str) -> NDArray:
    """NaN for what is not a number."""
    if _has_only(text := _lines(texts), decimal) and text.count("\n") == len(texts):
        with contextlib.suppress(ValueError):
            return np.array([float(line or "nan") for line in text.replace(",", ".").split("\n")[:-1]])
    thousands = _OTHER_MARK[decimal]
    plain = texts.mask(texts.str.fullmatch(_grouped(thousands)), texts.str.replace(thousands, ""))
    plain = plain.str.replace(decimal, ".").mask(plain.str.contains(thousands, regex=False), "")
    is_number = plain.str.fullmatch(r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
    return plain.where(is_number, "nan").to_numpy(object).astype(float)


def per_row(column: Column, numbers: NDArray) -> NDArray:
    values = numbers[column.codes]
    return values if column.stored is None else np.where(np.isnan(column.stored), values, column.stored)


def to_numbers(table: Table, column: Column, decimal: str) -> NDArray:
    numbers = parse_numbers(column.distinct, decimal)
    is_text = np.isnan(numbers)
    is_text[is_text] = ~column.distinct[is_text].str.fullmatch(MISSING).to_numpy(bool)
    if is_text.any():
        row = column.first_row(is_text)
        raise ValueError(
            f"{table.place(row)}, {column.name} is {column.text(row)!r}, which is not a number. "
            "Write it without units, or remove the line if it is a note or a second header."
        )
    return per_row(column, numbers)


def loosely(text: str) -> str:
    """What stays of a label however it is typed: without case, full-width forms and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def spellings(table: Table, column: Column) -> Column:
    """A column of labels, sorted. A rare second spelling of one would silently be a label of its own."""
    merged, labels = pd.factorize(column.distinct.str.normalize("NFC"), sort=True)
    column = Column(column.name, pd.Series(labels, dtype=object), merged[column.codes])
    counts, keys = pd.Series(np.bincount(column.codes)), column.distinct.map(loosely)
    # In short codes, such as the genotypes AA and Aa, case has a meaning.
    is_stray = (2 * counts < counts.groupby(keys).transform("max")) & (keys.str.len() > 2)
    if is_stray.any():
        row = column.first_row(is_stray)
        usual = column.distinct[counts[keys == keys[column.codes[row]]].idxmax()]
        raise ValueError(
            f"{table.place(row)}, {column.name} is {column.text(row)!r}, but elsewhere it is spelled "
            f"{usual[:40]!r}. Spell them alike, or give them clearly different names."
        )
    return column


def refuse_empty(table: Table, column: Column, is_empty: pd.Series, what: str) -> None:
    if is_empty.any():
        row = column.first_row(is_empty)
        state = "missing" if column.text(row) else "empty"
        raise ValueError(
            f"{table.place(row)}, {column.name} is {state}. Give the row a {what}, or remove it."
        )


def to_labels(table: Table, column: Column) -> pd.Series:
    """Labels as they were typed, as a categorical series."""
    refuse_empty(table, column, column.distinct == "", "label")
    column = spellings(table, column)
    return pd.Series(pd.Categorical.from_codes(column.codes, column.distinct), name=column.name)
