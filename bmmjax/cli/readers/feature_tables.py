"""Numbers and categories from a table, to fit a model to."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bmmjax._tables.encoding import MAX_LEVELS, looks_like_ids
from bmmjax.cli.readers import cells
from bmmjax.cli.readers.grids import Column, Table
from bmmjax.cli.readers.tables import read_table
from bmmjax.cli.readers.times import are_serial_dates
from bmmjax.cli.readers.totals import refuse_totals

# Neither 007 nor a date.
_NUMBER = r"[+-]?(?!0\d+$|\d\d?\.\d\d?\.\d+$|\d{4}\.\d\d?\.\d+$)[\d.,]*\d\.?(?:[eE][+-]?\d+)?"
_WITH_UNIT = r"[$€£]\s?-?[\d.,]*\d|-?[\d.,]*\d\s?[%$€£]|-?\d*[.,]\d+\s?[^\W\d]{1,4}|-?\d+ [^\W\d]{1,3}"
# Words such as "none" are answers more often than gaps.
_MISSING_CATEGORY = r"|NA|N/A|n/a|#N/A|<NA>|NaN|nan|NULL|\\N|\?"
ID_NAME = re.compile(
    r"(?i:|#|(.*[ _.-])?(id|uuid)|id[ _.-].*|index|row([ _.-]?(number|num|no|names?|id))?|unnamed: \d+"
    r"|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_ROWS_JUDGED = 5000
TRUTHS = {"true": 1.0, "false": 0.0}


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
    if ID_NAME.fullmatch(name):
        return True
    if values.dtype != float:
        return looks_like_ids(values)
    if are_serial_dates(name, values.to_numpy()):
        return looks_like_ids(values)
    if len(values) <= 10 or not (values % 1 == 0).all():
        return False
    # Row numbers stay ids when the rows are shuffled, or when some of them were deleted.
    is_rising = is_first and len(values) > 20 and (np.diff(values) > 0).all()
    return bool(is_rising or (np.diff(np.sort(values)) == 1).all())


def finite_numbers(table: Table, column: Column, mark: str) -> pd.Series:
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
    if texts.dropna().str.lower().isin(TRUTHS).all():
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


def other_fields(table: Table, roles: Sequence[str]) -> list[str]:
    taken = [table.header.positions(name)[0] for name in roles]
    return [name for position, name in enumerate(table.header.fields) if position not in taken]


def features_of(
    table: Table, columns: Sequence[str], roles: Sequence[str], decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """The named `columns` or, if there are none, all but the `roles` and ids, which are also returned."""
    names = list(columns) or other_fields(table, roles)
    if repeated := [name for name in pd.Index(names)[pd.Index(names).duplicated()] if name]:
        raise ValueError(
            f"The column {repeated[0]!r} of {table.source} occurs twice. Rename one, or name it once."
        )
    # What is named like an id is not read, so that nothing in it can be an error.
    read = list(columns) or [name for name in names if not ID_NAME.fullmatch(name)]
    numeric = {name: column for name in read if _is_numeric(column := cells.number_column(table, name))}
    mark = decimal or cells.decimal_mark(table, list(numeric.values()), n_counts=0)
    numbers = {name: finite_numbers(table, column, mark) for name, column in numeric.items()}
    if numeric:
        refuse_totals(table, [values.to_numpy() for values in numbers.values()])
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
