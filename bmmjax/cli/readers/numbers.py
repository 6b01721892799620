"""Numbers from the text of a column, and never a silent guess."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.tables import Column, Meaning, Table

MISSING = r"(?i)|na|n/a|n\.a\.?|#n/a|<na>|nan|nat|null|none|missing|\\n|\.|[-–—]+|\?"
LIMIT = r"(?:[<>]=?|[≤≥]) ?(?:-?[\d.,]*\d|[A-Za-z]{2,4})"  # such as <0.5 or <LOD
_BAND = rf"{LIMIT}|\d[\d.,]* ?(?:[-–+]|(?:-|–|to) ?\d[\d.,]*|(?:or|and) (?:more|over|less|fewer|under))"
_SPACED_GROUPS = r"(?<=\d)[\s'’](?=\d{3}(?!\d))"
_NEGATIVE = r"^(?:\(([\d.,]*\d)\)|([\d.,]*\d)-|–([\d.,]*\d))$"
_PLAIN_SIGNS = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
_DOUBTFUL = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.250 and 1,250 can each be read in two ways
_OTHER_MARK = {".": ",", ",": "."}
_MOST_BANDS, _MOST_WHOLE_BANDS = 40, 12


def _lines(values: pd.Series) -> str:
    """All values as one text, which is searched much faster than each by itself."""
    return "\n".join(values.tolist()) + "\n"


def _has_only(text: str, allowed: str) -> bool:
    return not text.encode().translate(None, f"0123456789eE+-\n{allowed}".encode())


def are_bands(column: Column) -> bool:
    """Whether the values are ranges, such as 50-, 10-19 and 3+, with at most a few whole numbers."""
    first = column.distinct.head(1000)
    is_band = first.str.fullmatch(_BAND)
    if not 0 < is_band.sum() <= _MOST_BANDS:
        return False
    if column.stored is not None:
        numbers = pd.Series(column.stored).dropna()
    else:
        texts = first[first.str.fullmatch(r"-?[\d.,]*\d")].str.replace(",", ".")
        numbers = pd.to_numeric(texts, errors="coerce").reindex(column.codes).dropna()
    # Beside 3 and 4, which that band would include, 2- is an accountant's negative number.
    starts = first.str.extract(r"^(\d+)-$")[0].astype(float)
    if numbers[numbers > starts.min()].nunique() > 1:
        return False
    # Values above a limit of detection are scattered, whereas those below ">2" are 0, 1 and 2.
    are_limits = first[is_band].str.fullmatch(LIMIT).all()
    is_scattered = are_limits and numbers.max() - numbers.min() >= numbers.nunique()
    return bool(not is_scattered and numbers.nunique() <= _MOST_WHOLE_BANDS and (numbers % 1 == 0).all())


def number_column(table: Table, name: str) -> Column:
    """A column without the spaces and apostrophes that separate thousands, and with plain signs."""
    column = table.column_with_numbers(name)
    if (_has_only(text := _lines(column.distinct), ".,NAan") and "-\n" not in text) or are_bands(column):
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


def _decimal_mark(table: Table, counts: Sequence[Column], others: Sequence[Column]) -> str:
    """The decimal mark that the numbers show or, where they do not, the one that the separator implies."""
    texts = [_lines(column.distinct) for column in (*counts, *others)]
    shown = [mark for mark in ".," if any(_shows_decimal(text, mark) for text in texts)]
    # Counts are whole, so the point of the count 1.250 separates thousands.
    whole = "".join(texts[: len(counts)])
    shown = shown or [_OTHER_MARK[mark] for mark in ".," if re.search(rf"[{mark}](?!000)\d{{3}}\n", whole)]
    if len(shown) == 1:
        return shown[0]

    usual = "," if table.separator == ";" else "."
    for position, column in enumerate((*counts, *others)):
        if not re.search("[.,]", texts[position]):
            continue
        doubtful = column.distinct.str.fullmatch(_DOUBTFUL)
        as_decimal = doubtful & column.distinct.str.contains(usual, regex=False)
        if position < len(counts) and column.distinct.str.fullmatch(r"\d{1,3}").any():
            unclear = as_decimal  # beside plain counts, 1.000 is hardly a 1
        else:
            unclear = doubtful & ~as_decimal & (table.separator != ",")
        if unclear.any():
            raise ValueError(
                f"{table.quote(column, unclear)}, which can be a decimal or a number of thousands. "
                "Say which mark is the decimal one, with --decimal . or --decimal ,"
            )
    return usual


def _parse(texts: pd.Series, decimal: str) -> NDArray:
    """NaN for what is not a number."""
    if _has_only(text := _lines(texts), decimal) and text.count("\n") == len(texts):
        with contextlib.suppress(ValueError):
            return np.array([float(line or "nan") for line in text.replace(",", ".").split("\n")[:-1]])
    thousands = _OTHER_MARK[decimal]
    plain = texts.mask(texts.str.fullmatch(_grouped(thousands)), texts.str.replace(thousands, ""))
    plain = plain.str.replace(decimal, ".").mask(plain.str.contains(thousands, regex=False), "")
    is_number = plain.str.fullmatch(r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
    return plain.where(is_number, "nan").to_numpy(object).astype(float)


def _to_numbers(table: Table, column: Column, decimal: str, remedy: str) -> NDArray:
    numbers = _parse(column.distinct, decimal)
    is_text = np.isnan(numbers)
    is_text[is_text] = ~column.distinct[is_text].str.fullmatch(MISSING).to_numpy(bool)
    if is_text.any():
        is_limit = re.fullmatch(LIMIT, column.text(column.first_row(is_text)))
        advice = "Write it without units, or remove the line if it is a note or a second header."
        advice = "Replace each limit with a number, or leave its cell empty." if is_limit else advice
        raise ValueError(f"{table.quote(column, is_text)}, which is not a number. {advice}{remedy}")
    values = numbers[column.codes]
    values = values if column.stored is None else np.where(np.isnan(column.stored), values, column.stored)
    if (is_infinite := np.isinf(values)).any():
        raise ValueError(
            f"{table.place(int(is_infinite.argmax()))}, {column.name} is infinite. Correct it, or "
            "leave it empty."
        )
    return values


def read_numbers(
    table: Table, counts: Sequence[Column], others: Sequence[Column], remedy: str = ""
) -> list[NDArray]:
    """The values of columns from `number_column`, which share one decimal mark. What is missing is NaN.

    `remedy` is further advice for a cell that is not a number.
    """
    decimal, results = table.reading.decimal or _decimal_mark(table, counts, others), []
    for position, column in enumerate((*counts, *others)):
        results.append(values := _to_numbers(table, column, decimal, remedy))
        text, n_missing = _lines(column.distinct), np.isnan(values).sum()
        details = {
            "decimal commas": decimal == "," and "," in text,
            f"'{_OTHER_MARK[decimal]}' between thousands": re.search(rf"[{_OTHER_MARK[decimal]}]\d", text),
            f"{n_missing:,} missing": n_missing,
        }
        detail = ", ".join(detail for detail, applies in details.items() if applies)
        table.meanings[column.name] = Meaning(
            "counts" if position < len(counts) else "numbers", detail, values
        )
    return results
