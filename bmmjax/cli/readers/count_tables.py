"""Successes and trials from a table."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_checks import Names, check_series
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.labels import read_labels
from bmmjax.cli.readers.numbers import number_column, read_numbers
from bmmjax.cli.readers.summary_rows import refuse_summaries
from bmmjax.cli.readers.tables import Table


class CountTable(NamedTuple):
    successes: NDArray
    trials: NDArray
    weight: NDArray | None
    groups: pd.Series | None
    table: Table


def read_counts(
    path: Path, successes: str, trials: str, weight: str | None, by: str | None, reading: Reading
) -> CountTable:
    """Read and check the named columns. Labels stay as they were typed."""
    numeric = [name for name in (successes, trials, weight) if name is not None]
    wanted = numeric if by is None else [*numeric, by]
    table = read_table(path, wanted, wanted, reading)
    columns = [number_column(table, name) for name in numeric]
    h, n, *frequency = read_numbers(table, columns[:2], columns[2:])
    names = Names(*(column.name for column in columns))
    checked = check_series(h, n, frequency[0] if frequency else None, names, table.place)
    refuse_summaries(table, [h, n])
    return CountTable(*checked, None if by is None else read_labels(table, by), table)
