"""New rows for a fitted model, under the model's own names and levels."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bmmjax._tables.encoding import Encoding
from bmmjax.cli.readers import cells
from bmmjax.cli.readers.feature_tables import ID_NAME, TRUTHS, FeatureTable, finite_numbers, other_fields
from bmmjax.cli.readers.grids import Table, as_text
from bmmjax.cli.readers.tables import read_table
from bmmjax.cli.readers.totals import refuse_totals


def _meaning(text: str) -> str | float:
    """What the spellings of one value share: 1, 1.0, 1,0 and TRUE are the same, but 001 is a code."""
    loose = cells.loosely(text)
    if re.fullmatch(r"[+-]?(?!0\d|\d{16})\d+([.,]\d+)?(e[+-]?\d+)?", loose):
        return float(loose.replace(",", "."))
    return TRUTHS.get(loose, loose)


def match_levels(texts: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """Each text as the one of a model's `levels` that it spells, or unchanged if there is none."""
    exact = {as_text(level): level for level in levels}
    meanings = pd.Series([_meaning(text) for text in exact], dtype=object)
    is_clear = ~meanings.duplicated(keep=False) & meanings.map(lambda x: not isinstance(x, str) or len(x) > 2)
    loose = {
        meaning: level for meaning, level, ok in zip(meanings, exact.values(), is_clear, strict=True) if ok
    }
    known = {text: exact.get(text, loose.get(_meaning(text), text)) for text in texts.dropna().unique()}
    return pd.Series([known.get(text, np.nan) for text in texts], dtype=object, name=texts.name)


def _known_categories(table: Table, name: str, levels: Sequence[Any]) -> pd.Series:
    column = table.column(name)
    values = match_levels(column.distinct.str.normalize("NFC"), levels)
    is_known = values.isin(list(levels))
    is_gap = column.distinct.str.fullmatch(cells.MISSING)
    if (is_new := ~is_known & ~is_gap).any():
        row, count = column.first_row(is_new), int(is_new.to_numpy()[column.codes].sum())
        warnings.warn(
            f"{table.place(row)}, {column.name} is {column.text(row)!r}, which the model has not seen. "
            f"Such values count as missing, here in {count:,} of {len(column.codes):,} rows.",
            stacklevel=2,
        )
    return pd.Series(values.where(is_known).to_numpy(object)[column.codes], dtype=object)


def new_features_of(
    table: Table, numeric: Sequence[Any], levels: Mapping[Any, Sequence[Any]], decimal: str | None
) -> pd.DataFrame:
    """New rows for a model with these `numeric` columns and these `levels` of its categorical ones.

    The frame has the model's names and levels, however the file spells them. What is missing is NaN, and
    so is a category that the model has not seen, with a warning. Other columns are not looked at.
    """
    columns = {name: cells.number_column(table, str(name)) for name in numeric}
    mark = decimal or cells.decimal_mark(table, list(columns.values()), n_counts=0)
    values = {name: finite_numbers(table, column, mark) for name, column in columns.items()}
    if values:
        refuse_totals(table, [numbers.to_numpy() for numbers in values.values()])
    values |= {name: _known_categories(table, str(name), own) for name, own in levels.items()}
    return pd.DataFrame(values, pd.RangeIndex(len(table.cells)))


def _columns_by_position(table: Table, count: int, roles: Sequence[str]) -> list[str]:
    names = [name for name in other_fields(table, roles) if not ID_NAME.fullmatch(name)]
    if len(set(names)) != count or len(names) != count:
        raise ValueError(
            f"The model was fitted to {count} columns without names, and {table.source} has "
            f"{len(set(names))} besides its ids. Name them in the model's order with --columns."
        )
    return names


def read_model_columns(
    path: Path,
    encoding: Encoding,
    first: int,
    names: Sequence[str],
    roles: Sequence[str],
    decimal: str | None,
) -> tuple[pd.DataFrame, Table]:
    """The columns of an `encoding` from the `first` on, in a table that also has the `roles`.

    `names` are the file's names for them, if it has others. A model that was fitted to an array takes the
    file's columns in order.
    """
    own, table = encoding.columns[first:], None
    if names and not len(set(names)) == len(names) == len(own):
        raise ValueError(
            f"--columns must name {len(own)} different columns, for the model's {list(own)[:20]}."
        )
    if not names and not encoding.by_name:
        table = read_table(path, roles)
        names = _columns_by_position(table, len(own), roles)
    pairs = zip(names or map(str, own), own, strict=True)
    used = {name: column for name, column in pairs if column in encoding.used}
    table = table or read_table(path, [*used, *roles], roles)
    levels = {name: encoding.levels[column] for name, column in used.items() if column in encoding.levels}
    features = new_features_of(table, [name for name in used if name not in levels], levels, decimal)
    return features.rename(columns=used).reindex(columns=own), table


def read_model_rows(
    path: Path, encoding: Encoding, first: int, names: Sequence[str], group: str | None, decimal: str | None
) -> FeatureTable:
    """`read_model_columns`, and each row's `group`."""
    features, table = read_model_columns(
        path, encoding, first, names, [] if group is None else [group], decimal
    )
    groups = None if group is None else cells.to_labels(table, table.column(group))
    return FeatureTable(features, groups, [], table)
