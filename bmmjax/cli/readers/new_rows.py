"""New rows for a fitted model, under the model's names and levels."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bmmjax._tables.encoding import Encoding
from bmmjax._tables.row_labels import find_labels
from bmmjax.cli.readers import labels, numbers
from bmmjax.cli.readers.feature_tables import ID_NAME, FeatureTable, other_fields
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.summary_rows import refuse_summaries
from bmmjax.cli.readers.tables import Table, as_text


def match_levels(texts: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """Each text as the one of a model's `levels` that it spells, or unchanged if there is none.

    A level that is text never matches by its value, so that the ids 1.1 and 1.10 stay apart.
    """
    exact = {as_text(level): level for level in levels}
    keys = pd.Index([labels.loosely(text) for text in exact], dtype=object)
    is_clear = ~keys.duplicated(keep=False) & (keys.str.len() > 2)
    loose = dict(itertools.compress(zip(keys, exact.values(), strict=True), is_clear))
    distinct, values = texts.dropna().unique(), [level for level in levels if not isinstance(level, str)]
    by_value = find_labels(values, [text.replace(",", ".") for text in distinct])
    known = {
        text: exact.get(text, loose.get(labels.loosely(text), text if position < 0 else values[position]))
        for text, position in zip(distinct, by_value, strict=True)
    }
    return pd.Series([known.get(text, np.nan) for text in texts], dtype=object, name=texts.name)


def _known_categories(table: Table, name: str, levels: Sequence[Any]) -> pd.Series:
    column = table.column(name)
    values = match_levels(labels.normalised(column.distinct), levels)
    is_known = values.isin(list(levels))
    if (is_new := ~is_known & ~column.distinct.str.fullmatch(labels.MISSING_CATEGORY)).any():
        warnings.warn(
            f"{table.quote(column, is_new)}, which the model has not seen. Such values count as missing, "
            f"here in {is_new.to_numpy()[column.codes].sum():,} of {len(column.codes):,} rows.",
            stacklevel=2,
        )
    known = pd.Series(values.where(is_known).to_numpy(object)[column.codes], dtype=object)
    return labels.note_categories(table, name, known)


def new_features_of(
    table: Table, numeric: Sequence[str], levels: Mapping[str, Sequence[Any]]
) -> pd.DataFrame:
    """New rows for a model with these `numeric` columns and these `levels` of its categorical ones.

    The frame has the model's levels, however the file spells them. What is missing is NaN, and so is a
    category that the model has not seen, with a warning. Other columns are not looked at.
    """
    values = numbers.read_numbers(table, [], [numbers.number_column(table, name) for name in numeric])
    refuse_summaries(table, values)
    categories = {name: _known_categories(table, name, known) for name, known in levels.items()}
    return pd.DataFrame(dict(zip(numeric, values, strict=True)) | categories, pd.RangeIndex(len(table.cells)))


def _columns_by_position(table: Table, count: int, roles: Sequence[str]) -> list[str]:
    names = [name for name in other_fields(table, roles) if not ID_NAME.fullmatch(name)]
    if len(set(names)) != count or len(names) != count:
        raise ValueError(
            f"The model was fitted to {count} columns without names, and {table.source} has "
            f"{len(set(names))} besides its ids. Name them in the model's order with --columns."
        )
    return names


def read_model_columns(
    path: Path, encoding: Encoding, first: int, names: Sequence[str], roles: Sequence[str], reading: Reading
) -> tuple[pd.DataFrame, Table]:
    """The columns of an `encoding` from the `first` on, in a table that also has the `roles`.

    `names` are the file's names for them, if it has others. A model that was fitted to an array takes the
    file's columns in order.
    """
    columns = encoding.columns[first:]
    if names and not len(set(names)) == len(names) == len(columns):
        raise ValueError(
            f"--columns must name {len(columns)} different columns, for the model's {list(columns)[:20]}."
        )
    if not names and not encoding.by_name:
        names = _columns_by_position(read_table(path, roles, roles, reading), len(columns), roles)
    in_model = dict(zip(names or map(str, columns), columns, strict=True))
    used = [name for name, column in in_model.items() if column in encoding.used]
    two_valued = encoding.two_valued
    categories = {column: known for column, known in encoding.levels.items() if column not in two_valued}
    # A column that never changed in training need not be there, but a new value in it deserves a warning.
    categories |= {column: [value] for column, value in encoding.constants.items()}
    levels = {name: categories[column] for name, column in in_model.items() if column in categories}
    table = read_table(path, [*used, *roles], [*levels, *roles], reading)
    levels = {name: known for name, known in levels.items() if table.header.positions(name)}
    features = new_features_of(table, [name for name in used if name not in levels], levels)
    return features.rename(columns=in_model).reindex(columns=columns), table


def read_model_rows(
    path: Path, encoding: Encoding, first: int, names: Sequence[str], group: str | None, reading: Reading
) -> FeatureTable:
    """`read_model_columns`, and each row's `group`."""
    features, table = read_model_columns(
        path, encoding, first, names, [] if group is None else [group], reading
    )
    return FeatureTable(features, None if group is None else labels.read_labels(table, group), table)
