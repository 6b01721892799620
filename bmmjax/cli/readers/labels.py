"""Labels and categories from the text of a column."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bmmjax._tables.encoding import MAX_LEVELS
from bmmjax.cli.readers.tables import Column, Meaning, Table

# Words such as "none" are answers more often than gaps.
MISSING_CATEGORY = r"|NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|\\N|\?"
_VALUES_LISTED = 4


def list_values(values: Sequence[Any]) -> str:
    """A few values for the report, with the first and the last among them."""
    texts = [
        repr(str(value)[:20]) for value in (*values[: _VALUES_LISTED - 1], *values[_VALUES_LISTED - 1 :][-1:])
    ]
    if len(values) > _VALUES_LISTED:
        texts.insert(-1, f"{len(values) - _VALUES_LISTED:,} more")
    return ", ".join(texts)


def loosely(text: str) -> str:
    """What stays of a label however it is typed: without case, full-width forms and a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def normalised(texts: pd.Series) -> pd.Series:
    """With one spelling for what looks the same on the screen."""
    return texts.str.normalize("NFC").str.replace("\xa0", " ")


def _sorted_labels(column: Column) -> Column:
    merged, labels = pd.factorize(normalised(column.distinct), sort=True)
    return Column(column.name, pd.Series(labels, dtype=object), merged[column.codes])


def _check_spellings(table: Table, column: Column) -> None:
    """A second spelling of a label is a separate label. Refuse it if it is rare, and otherwise note it."""
    counts, keys = pd.Series(np.bincount(column.codes)), column.distinct.map(loosely)
    # In short codes, such as the genotypes AA and Aa, case has a meaning.
    has_twin = keys.duplicated(keep=False) & (keys.str.len() > 2)
    if not has_twin.any():
        return
    by_label = counts.groupby(keys)
    # A slip is much rarer than its twin, and than a typical label.
    is_stray = has_twin & (3 * counts <= by_label.transform("max")) & (2 * counts < by_label.max().median())
    chosen = is_stray if is_stray.any() else has_twin
    code = column.codes[column.first_row(chosen)]
    twin = column.distinct[counts[keys == keys[code]].drop(code).idxmax()]
    found = f"{table.quote(column, chosen)}, but elsewhere it is spelled {twin[:40]!r}."
    if is_stray.any():
        table.reading.suspect(f"{found} Spell them alike.")
    table.reading.notes.append(f"{found} They count as different.")


def refuse_missing(table: Table, column: Column, is_missing: pd.Series, what: str) -> None:
    if is_missing.any():
        row = column.first_row(is_missing)
        state = "missing" if column.text(row) else "empty"
        raise ValueError(
            f"{table.place(row)}, {column.name} is {state}. Give the row a {what}, or remove it."
        )


def read_labels(table: Table, name: str, allow_na: bool = True) -> pd.Series:
    """A categorical series with a label for every row, as it was typed. NA is a label if that is allowed."""
    column = _sorted_labels(table.column(name))
    refuse_missing(table, column, column.distinct == "", "label")
    if (is_na := column.distinct.str.fullmatch(MISSING_CATEGORY)).any():
        if not allow_na:
            table.reading.suspect(
                f"{table.quote(column, is_na)}, which says that it is missing. Give the row a label, "
                "or remove it."
            )
        table.reading.notes.append(f"{table.quote(column, is_na)}, which counts as a label like any other.")
    _check_spellings(table, column)
    table.meanings[column.name] = Meaning("labels", list_values(column.distinct.tolist()))
    return pd.Series(pd.Categorical.from_codes(column.codes, column.distinct), name=column.name)


def note_categories(table: Table, name: str, values: pd.Series) -> pd.Series:
    """Record for the report that a column was read as these categories, and return them."""
    levels, n_missing = values.dropna().unique()[: MAX_LEVELS + 1], values.isna().sum()
    details = [list_values(sorted(levels, key=str)), f"{n_missing:,} missing" if n_missing else ""]
    table.meanings[table.field(name)] = Meaning("categories", "; ".join(filter(None, details)))
    return values


def read_categories(table: Table, name: str) -> pd.Series:
    """A categorical series of each row's text, or NaN where it is missing."""
    column = table.column(name)
    texts = normalised(column.distinct)
    texts = texts.mask(texts.str.fullmatch(MISSING_CATEGORY))
    if texts.dropna().str.lower().isin(["true", "false"]).all():
        texts = texts.map(str.lower, na_action="ignore")
    elif len(texts) <= MAX_LEVELS:
        _check_spellings(table, _sorted_labels(column._replace(distinct=texts.fillna(""))))
    return note_categories(table, name, pd.Series(texts.astype("category").array[column.codes]))
