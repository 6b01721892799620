"""Numbers and categories from a table: to fit a model to, or as new rows for a fitted one."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bmmjax.estimators.table_encoding import MAX_LEVELS, Encoding, looks_like_ids
from bmmjax.io import cells
from bmmjax.io.grids import Column, Table, as_text
from bmmjax.io.tables import read_table

# Neither 007 nor a date.
_NUMBER = r"[+-]?(?!0\d+$|\d\d?\.\d\d?\.\d+$|\d{4}\.\d\d?\.\d+$)[\d.,]*\d\.?(?:[eE][+-]?\d+)?"
_WITH_UNIT = r"[$€£]\s?-?[\d.,]*\d|-?[\d.,]*\d\s?[%$€£]|-?\d*[.,]\d+\s?[^\W\d]{1,4}|-?\d+ [^\W\d]{1,3}"
# Words such as "none" are answers more often than gaps.
_MISSING_CATEGORY = r"|NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|\\N|\?"
_ID_NAME = re.compile(
    r"(?i:|#|(.*[ _.-])?(id|uuid)|id[ _.-].*|index|row([ _.-]?(number|num|no|names?|id))?|unnamed: \d+"
    r"|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_ROWS_JUDGED = 5000
_TRUTHS = {"true": 1.0, "false": 0.0}


class FeatureTable(NamedTuple):
    features: pd.DataFrame
    groups: pd.Series | None
    left_out: list[str]  # columns that look like ids
    table: Table


def _is_numeric(column: Column) -> bool:
    """Whether most of what is there is numbers. Those with units count, so that reading them is an error."""
    codes = column.codes[column.distinct.to_numpy().astype(bool)[column.codes]]
    values = column.distinct[codes[:: 1 + len(codes) // _ROWS_JUDGED]]
    values = values[~values.str.fullmatch(cells.MISSING).astype(bool)]
    # Codes such as 007 and 120 are padded to one width, which numbers are not.
    if values.str.fullmatch(r"0\d+").any() and values.str.isdigit().all() and values.str.len().nunique() == 1:
        return False
    number = f"{_NUMBER}|{_WITH_UNIT}" if len(column.distinct) > 10 else _NUMBER
    return 2 * values.str.fullmatch(number).sum() > len(values)


def _is_id(name: str, values: pd.Series, is_first: bool) -> bool:
    if _ID_NAME.fullmatch(name):
        return True
    if values.dtype != float:
        return looks_like_ids(values)
    if cells.are_serial_dates(name, values.to_numpy()):
        return looks_like_ids(values)
    if len(values) <= 10 or not (values % 1 == 0).all():
        return False
    # Row numbers stay ids when the rows are shuffled, or when some of them were deleted.
    is_rising = is_first and len(values) > 20 and (np.diff(values) > 0).all()
    return bool(is_rising or (np.diff(np.sort(values)) == 1).all())


def _finite_numbers(table: Table, column: Column, mark: str) -> pd.Series:
    values = cells.to_numbers(table, column, mark)
    if np.isinf(values).any():
        raise ValueError(
            f"{table.place(int(np.isinf(values).argmax()))}, {column.name} is infinite. Correct it, "
            "or leave it empty."
        )
    return pd.Series(values)


def _without_gaps(column: Column) -> pd.Series:
    texts = column.distinct.str.normalize("NFC")
    return texts.mask(texts.str.fullmatch(_MISSING_CATEGORY))


def _categories(table: Table, name: str) -> pd.Series:
    column = table.column(name)
    texts = _without_gaps(column)
    if texts.dropna().str.lower().isin(_TRUTHS).all():
        texts = texts.map(str.lower, na_action="ignore")
    elif len(texts) <= MAX_LEVELS:
        cells.spellings(table, column._replace(distinct=texts.fillna("")))
    return pd.Series(texts.to_numpy(object)[column.codes], dtype=object)


def _refuse_footer(table: Table) -> None:
    if table.cells.iloc[-1, 1:].notna().any():
        return
    is_filled = table.cells.iloc[:, 1:].notna().any(axis=1).to_numpy()
    first = int(is_filled.argmin())
    if len(table.header.fields) > 2 and first and not is_filled[first:].any():
        raise ValueError(
            f"{table.place(first)}, only the first cell is filled, so this looks like a note. "
            "Remove the line."
        )


def _other_fields(table: Table, roles: Sequence[str]) -> list[str]:
    taken = [table.header.positions(name)[0] for name in roles]
    return [name for position, name in enumerate(table.header.fields) if position not in taken]


def features_of(
    table: Table, columns: Sequence[str], roles: Sequence[str], decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """The named `columns` or, if there are none, all but the `roles` and ids, which are also returned."""
    names = list(columns) or _other_fields(table, roles)
    if repeated := [name for name in pd.Index(names)[pd.Index(names).duplicated()] if name]:
        raise ValueError(
            f"The column {repeated[0]!r} of {table.source} occurs twice. Rename one, or name it once."
        )
    # What is named like an id is not read, so that nothing in it can be an error.
    read = list(columns) or [name for name in names if not _ID_NAME.fullmatch(name)]
    numeric = {name: column for name in read if _is_numeric(column := cells.number_column(table, name))}
    mark = decimal or cells.decimal_mark(table, list(numeric.values()), n_counts=0)
    numbers = {name: _finite_numbers(table, column, mark) for name, column in numeric.items()}
    if numeric:
        cells.refuse_totals(table, [values.to_numpy() for values in numbers.values()])
        _refuse_footer(table)
    values = {name: numbers[name] if name in numbers else _categories(table, name) for name in read}
    first = table.header.fields[0]
    kept = {name: x for name, x in values.items() if columns or not _is_id(name, x, name == first)}
    return pd.DataFrame(kept, pd.RangeIndex(len(table.cells))), [name for name in names if name not in kept]


def read_features(path: Path, columns: Sequence[str], group: str | None, decimal: str | None) -> FeatureTable:
    """The named `columns` or, if there are none, all but the group and those that look like ids."""
    roles = [] if group is None else [group]
    table = read_table(path, [*columns, *roles], roles)
    features, left_out = features_of(table, columns, roles, decimal)
    groups = None if group is None else cells.to_labels(table, table.column(group))
    return FeatureTable(features, groups, left_out, table)


def _meaning(text: str) -> str | float:
    """What the spellings of one value share: 1, 1.0, 1,0 and TRUE are the same, but 001 is a code."""
    loose = cells.loosely(text)
    if re.fullmatch(r"[+-]?(?!0\d|\d{16})\d+([.,]\d+)?(e[+-]?\d+)?", loose):
        return float(loose.replace(",", "."))
    return _TRUTHS.get(loose, loose)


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
    values = {name: _finite_numbers(table, column, mark) for name, column in columns.items()}
    if values:
        cells.refuse_totals(table, [numbers.to_numpy() for numbers in values.values()])
    values |= {name: _known_categories(table, str(name), own) for name, own in levels.items()}
    return pd.DataFrame(values, pd.RangeIndex(len(table.cells)))


def _columns_by_position(table: Table, count: int, roles: Sequence[str]) -> list[str]:
    names = [name for name in _other_fields(table, roles) if not _ID_NAME.fullmatch(name)]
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
