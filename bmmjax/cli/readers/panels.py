"""A long table of subjects over time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bmmjax.cli.readers.feature_tables import features_of, other_fields, read_feature_table
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.labels import read_labels, refuse_missing
from bmmjax.cli.readers.numbers import MISSING
from bmmjax.cli.readers.tables import Meaning, Table
from bmmjax.cli.readers.times import holds_dates, read_times
from bmmjax.dynamic.inputs import Layout, refuse_repeats
from bmmjax.dynamic.waves import list_rows


def _subjects(table: Table, name: str) -> pd.Series:
    """Whole numbers sort as numbers. Codes such as 007 stay text."""
    column = table.column(name)
    is_gap = column.distinct.str.fullmatch(MISSING)
    is_whole = column.distinct.str.fullmatch(r"0|-?[1-9]\d{0,14}")
    if (is_whole | is_gap).all():
        refuse_missing(table, column, is_gap, "subject")
    # NA is Namibia among the codes of countries.
    labels = read_labels(table, name, allow_na=column.distinct.str.fullmatch("[A-Z]{2}").sum() > 1)
    return labels.astype(object).astype(np.int64 if is_whole.all() else object)


def read_keys(table: Table, layout: Layout) -> pd.DataFrame:
    """Each row's subject and time. Rows that repeat both are refused by their places in the file."""
    subjects, times = _subjects(table, layout.subject), read_times(table, layout.time)

    def name_rows(chosen: np.ndarray) -> str:
        return f"{list_rows(table.cells.index[chosen], table.locate)} of {table.source}"

    refuse_repeats(subjects, times, layout, name_rows)
    return pd.DataFrame({layout.subject: subjects, layout.time: times})


def read_panel(
    path: Path, layout: Layout, columns: Sequence[str], reading: Reading
) -> tuple[pd.DataFrame, Table]:
    """The subject, the time and the named `columns` or, if there are none, all but ids and dates."""
    roles = [layout.subject, layout.time]
    table = read_feature_table(path, columns, roles, reading)
    taken = {table.field(name) for name in roles}
    if len(taken) == 1:
        raise ValueError(f"--subject and --time are both {layout.time!r}. Name two different columns.")
    if clashes := [name for name in columns if table.field(name) in taken]:
        raise ValueError(
            f"--columns includes {clashes[0]!r}, which is the subject or the time. Leave it out."
        )
    keys = read_keys(table, layout)
    # The date of a visit says when it was, and not what the subject was like.
    others = [] if columns else other_fields(table, [*roles, *reading.categorical])
    dated = [name for name in others if holds_dates(table, name)]
    table.meanings |= dict.fromkeys(dated, Meaning("dates"))
    return keys.join(features_of(table, columns, [*roles, *dated])), table
