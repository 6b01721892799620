"""A long table of subjects over time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bmmjax.cli.readers import cells
from bmmjax.cli.readers.feature_tables import features_of
from bmmjax.cli.readers.tables import Table, read_table
from bmmjax.cli.readers.times import to_times
from bmmjax.dynamic.inputs import Layout, refuse_repeats
from bmmjax.dynamic.waves import list_rows


class PanelTable(NamedTuple):
    frame: pd.DataFrame  # the subject and the time, under the layout's names, and then the features
    left_out: list[str]  # columns that look like ids
    table: Table


def _subjects(table: Table, name: str) -> pd.Series:
    """Whole numbers sort as numbers. Codes such as 007 stay text."""
    column = table.column(name)
    # "NA" is Namibia in a column of codes, but a gap among numbers.
    is_gap = column.distinct.str.fullmatch(cells.MISSING)
    is_whole = column.distinct.str.fullmatch(r"0|-?[1-9]\d{0,14}")
    if is_gap.any() and (is_whole | is_gap).all():
        raise ValueError(
            f"{table.place(column.first_row(is_gap))}, {column.name} is missing. Give the row its subject, "
            "or remove it."
        )
    labels = cells.to_labels(table, column).astype(object)
    return labels.astype(np.int64) if is_whole.all() else labels


def read_keys(table: Table, layout: Layout, decimal: str | None) -> pd.DataFrame:
    """Each row's subject and time. Rows that repeat both are refused by their places in the file."""
    subjects, times = (
        _subjects(table, layout.subject),
        to_times(table, table.column(layout.time), decimal),
    )

    def name_rows(chosen: np.ndarray) -> str:
        return f"{list_rows(table.cells.index[chosen], table.locate)} of {table.source}"

    refuse_repeats(subjects, times, layout, name_rows)
    return pd.DataFrame({layout.subject: subjects, layout.time: times})


def read_panel(path: Path, layout: Layout, columns: Sequence[str], decimal: str | None) -> PanelTable:
    """The named `columns` or, if there are none, all but the subject, the time and other ids."""
    roles = [layout.subject, layout.time]
    table = read_table(path, [*roles, *columns], roles)
    if len({table.header.positions(name)[0] for name in roles}) == 1:
        raise ValueError(f"--subject and --time are both {layout.time!r}. Name two different columns.")
    taken = [table.header.positions(name) for name in roles]
    if keys := [name for name in columns if table.header.positions(name) in taken]:
        raise ValueError(f"--columns includes {keys[0]!r}, which is the subject or the time. Leave it out.")
    keys_of_rows = read_keys(table, layout, decimal)
    features, left_out = features_of(table, columns, roles, decimal)
    return PanelTable(keys_of_rows.join(features), left_out, table)
