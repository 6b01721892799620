"""Numbers and categories from a table, to fit a model to."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bmmjax._tables.encoding import looks_like_ids
from bmmjax.cli.readers import labels, numbers
from bmmjax.cli.readers.dates import are_serial_dates
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.summary_rows import refuse_summaries
from bmmjax.cli.readers.tables import Column, Meaning, Table

# Neither 007 nor a date.
_NUMBER = r"[+-]?(?!0\d+$|\d\d?\.\d\d?\.\d+$|\d{4}\.\d\d?\.\d+$)[\d.,]*\d\.?(?:[eE][+-]?\d+)?"
_WITH_UNIT = r"[$€£]\s?-?[\d.,]*\d|-?[\d.,]*\d\s?[%$€£]|-?\d*[.,]\d+\s?[^\W\d]{1,4}|-?\d+ [^\W\d]{1,3}"
_ROW_NAMES = r"|#|index|row([ _.-]?(number|num|no|names?|id))?|unnamed: \d+|__index_level_\d+__"
ID_NAME = re.compile(rf"(?i:{_ROW_NAMES}|(.*[ _.-])?(id|uuid)|id[ _.-].*)|.*[a-z]I[Dd]")
_NUMBERED_THING = re.compile(
    r"(?i)(patient|subject|participant|respondent|specimen|sample|record|serial|accession|barcode|case|mrn|pid)"
    r"[ _.-]?(number|num|no|nr|id|code|#)?\.?"
)
_ROWS_JUDGED = 5000


class FeatureTable(NamedTuple):
    features: pd.DataFrame
    groups: pd.Series | None
    table: Table


def _is_numeric(column: Column) -> bool:
    """Whether a column is meant as numbers. Any other text in such a column is then an error."""
    if column.stored is not None and set(column.distinct) - {""} == {"0"}:
        return True
    codes = column.codes[column.distinct.to_numpy().astype(bool)[column.codes]]
    frequency = pd.Series(codes[:: 1 + len(codes) // _ROWS_JUDGED]).value_counts()
    texts = column.distinct[frequency.index]
    texts = texts[~texts.str.fullmatch(numbers.MISSING).astype(bool)]
    # Codes such as 007 and 120 are padded to one width, which numbers are not.
    are_codes = (
        texts.str.fullmatch(r"0\d+").any() and texts.str.isdigit().all() and texts.str.len().nunique() == 1
    )
    if are_codes or numbers.are_bands(column):
        return False
    forms = [_NUMBER, numbers.LIMIT] + [_WITH_UNIT] * (len(column.distinct) > 10)
    is_number, frequency = texts.str.fullmatch("|".join(forms)).astype(bool), frequency[texts.index]
    # Measurements can be outnumbered by one word, such as "undetected", but then they have more values.
    found = texts[is_number] if column.stored is None else pd.Series(column.stored[:_ROWS_JUDGED]).dropna()
    found = [str(value) for value in found.unique()]
    are_measured = len(found) > 10 or any(re.search(r"[.,]\d*[1-9]", text) for text in found)
    return 2 * frequency[is_number].sum() > frequency.sum() or (
        are_measured and len(found) > 2 * (~is_number).sum()
    )


def _is_id(name: str, values: pd.Series, is_first: bool) -> bool:
    """`is_first` says that only row names stand before this column."""
    if values.dtype != float or are_serial_dates(name, values.to_numpy()):
        return looks_like_ids(values)
    if len(values) <= 10 or not (values == np.floor(values)).all():
        return False
    # Row numbers stay ids when the rows are shuffled, or when some of them were deleted.
    is_running = is_first and len(values) > 20 and (np.diff(values) > 0).all()
    is_consecutive = np.ptp(values) == len(values) - 1 and values.is_unique
    is_code = (_NUMBERED_THING.fullmatch(name) and values.nunique() > 10) or 1e15 < values.min() < 1e20
    return bool(is_running or is_consecutive or is_code)


def other_fields(table: Table, roles: Sequence[str]) -> list[str]:
    taken = {table.header.positions(name)[0] for name in roles}
    return [name for position, name in enumerate(table.header.fields) if position not in taken]


def _read_columns(table: Table, names: Sequence[str]) -> dict[str, pd.Series]:
    categorical = {table.field(name) for name in table.reading.categorical}
    columns = {
        name: numbers.number_column(table, name) for name in names if table.field(name) not in categorical
    }
    numeric = {name: column for name, column in columns.items() if _is_numeric(column)}
    remedy = " If the column holds categories, name it with --categorical."
    values = dict(zip(numeric, numbers.read_numbers(table, [], list(numeric.values()), remedy), strict=True))
    refuse_summaries(table, list(values.values()))
    return {
        name: pd.Series(values[name]) if name in values else labels.read_categories(table, name)
        for name in names
    }


def features_of(table: Table, columns: Sequence[str], roles: Sequence[str]) -> pd.DataFrame:
    """The named `columns` or, if there are none, all but the `roles` and those that look like ids."""
    names = list(columns) or other_fields(table, roles)
    fields = pd.Index([table.field(name) for name in names if name])
    if fields.has_duplicates:
        raise ValueError(
            f"The column {fields[fields.duplicated()][0]!r} of {table.source} occurs twice. Rename one, or "
            "name it once."
        )
    chosen = {table.field(name) for name in (*columns, *table.reading.categorical)}
    # What is named like an id is not read, so that nothing in it can be an error.
    values = _read_columns(
        table, [name for name in names if columns or name in chosen or not ID_NAME.fullmatch(name)]
    )
    kept, is_first = {}, True
    for name in names:
        if name in values and (columns or name in chosen or not _is_id(name, values[name], is_first)):
            kept[name] = values[name]
        else:
            table.meanings[name] = Meaning("ids")
        # Programs that read row numbers back give them all sorts of names, such as X, V1 and ...1.
        are_row_names = re.fullmatch(rf"(?i){_ROW_NAMES}|x", name) or (
            name in values and values[name].dtype == float
        )
        is_first = is_first and name not in kept and bool(are_row_names)
    if not kept:
        raise ValueError(
            f"{table.source} has no column left to fit, once labels and ids are set aside. Name the columns "
            "to use with --columns."
        )
    return pd.DataFrame(kept)


def read_feature_table(path: Path, columns: Sequence[str], roles: Sequence[str], reading: Reading) -> Table:
    as_text = [*roles, *reading.categorical]
    return read_table(path, list(dict.fromkeys([*columns, *as_text])), as_text, reading)


def read_features(
    path: Path, columns: Sequence[str], group: str | None, reading: Reading, allow_na: bool = True
) -> FeatureTable:
    """The features, and each row's label in the column `group`. `allow_na` lets NA be such a label."""
    roles = [] if group is None else [group]
    table = read_feature_table(path, columns, roles, reading)
    features = features_of(table, columns, roles)
    return FeatureTable(
        features, None if group is None else labels.read_labels(table, group, allow_na), table
    )
