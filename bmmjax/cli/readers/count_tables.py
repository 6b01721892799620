"""Successes, trials and their covariates from a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_checks import Names, check_series
from bmmjax.cli.readers.feature_tables import features_of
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


def read_with_covariates(
    path: Path, names: list[str], covariates: Mapping[str, bool], reading: Reading
) -> Table:
    """A formula's `n` need not be a column, since it also stands for the trials."""
    reading.categorical = [
        *reading.categorical,
        *(name for name, is_marked in covariates.items() if is_marked),
    ]
    as_text = list(dict.fromkeys([*names, *reading.categorical]))
    return read_table(
        path, list(dict.fromkeys([*as_text, *(name for name in covariates if name != "n")])), as_text, reading
    )


def covariates_of(table: Table, names: Mapping[str, bool], known: Mapping[str, NDArray]) -> pd.DataFrame:
    """The columns of formulas. Those in `known` were read already."""
    unread = [name for name in names if name not in known]
    frame = features_of(table, unread, []) if unread else pd.DataFrame(index=np.arange(len(table.cells)))
    return frame.assign(**{name: known[name] for name in names if name in known})


def counts_by_name(counts: CountTable, successes: str, trials: str) -> dict[str, NDArray]:
    alias = {} if counts.table.header.positions("n") else {"n": counts.trials}
    return alias | {successes: counts.successes, trials: counts.trials}


def read_counts(
    path: Path,
    successes: str,
    trials: str,
    weight: str | None,
    by: str | None,
    reading: Reading,
    covariates: Mapping[str, bool] = {},
) -> CountTable:
    """Read and check the named columns. Labels stay as they were typed.

    The table must also have the `covariates`, each of which says whether it is a category in any case.
    """
    numeric = [name for name in (successes, trials, weight) if name is not None]
    wanted = numeric if by is None else [*numeric, by]
    table = read_with_covariates(path, wanted, covariates, reading)
    columns = [number_column(table, name) for name in numeric]
    h, n, *frequency = read_numbers(table, columns[:2], columns[2:])
    names = Names(*(column.name for column in columns))
    checked = check_series(h, n, frequency[0] if frequency else None, names, table.place)
    refuse_summaries(table, [h, n])
    return CountTable(*checked, None if by is None else read_labels(table, by), table)
