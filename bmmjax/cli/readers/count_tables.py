"""Successes and trials from a table."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_checks import Names, check_series
from bmmjax.cli.readers.cells import decimal_mark, number_column, to_labels, to_numbers
from bmmjax.cli.readers.tables import Table, read_table
from bmmjax.cli.readers.totals import refuse_totals


class CountTable(NamedTuple):
    successes: NDArray
    trials: NDArray
    weight: NDArray | None
    groups: pd.Series | None
    table: Table


def read_counts(
    path: Path, successes: str, trials: str, weight: str | None, by: str | None, decimal: str | None = None
) -> CountTable:
    """Read and check the named columns. Labels stay as they were typed."""
    numeric = [name for name in (successes, trials, weight) if name is not None]
    wanted = numeric if by is None else [*numeric, by]
    table = read_table(path, wanted, repeating=wanted)
    columns = [number_column(table, name) for name in numeric]
    mark = decimal or decimal_mark(table, columns, n_counts=2)
    h, n, *frequency = (to_numbers(table, column, mark) for column in columns)
    names = Names(*(column.name for column in columns))
    checked = check_series(h, n, frequency[0] if frequency else None, names, table.place)
    refuse_totals(table, [h, n])
    return CountTable(*checked, None if by is None else to_labels(table, table.column(by)), table)
