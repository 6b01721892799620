"""Successes and trials from a table."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.estimators.count_checks import Names, check_series
from bmmjax.io.cells import decimal_mark, number_column, to_labels, to_numbers
from bmmjax.io.tables import Table, read_table

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|all|overall)\b")


class CountTable(NamedTuple):
    successes: NDArray
    trials: NDArray
    weight: NDArray | None
    groups: pd.Series | None
    table: Table


def _refuse_totals(table: Table, h: NDArray, n: NDArray) -> None:
    """A row of totals would be fitted as one huge observation."""
    for row in {0, len(h) - 1}:
        if len(h) > 2 and n[row] > 0 and 2 * h[row] == h.sum() and 2 * n[row] == n.sum():
            is_labelled = any(_TOTAL.match(str(cell)) for cell in table.cells.iloc[row])
            if is_labelled or np.count_nonzero(n) > 4:
                raise ValueError(
                    f"{table.place(row)}, the counts are the sums of all other rows, so this looks like a "
                    "row of totals. Remove it, or move it between other rows if it is an observation."
                )


def read_counts(
    path: Path, successes: str, trials: str, weight: str | None, by: str | None, decimal: str | None = None
) -> CountTable:
    """Read and check the named columns. Labels stay as they were typed."""
    numeric = [name for name in (successes, trials, weight) if name is not None]
    table = read_table(path, numeric if by is None else [*numeric, by])
    columns = [number_column(table, name) for name in numeric]
    mark = decimal or decimal_mark(table, columns, n_counts=2)
    h, n, *frequency = (to_numbers(table, column, mark) for column in columns)
    names = Names(*(column.name for column in columns))
    checked = check_series(h, n, frequency[0] if frequency else None, names, table.place)
    _refuse_totals(table, h, n)
    return CountTable(*checked, None if by is None else to_labels(table, table.column(by)), table)
