"""Matrices of counts with one row per series and one column per sample, as Matrix Market files or tables."""

import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_checks import check_counts
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.matrices import is_matrix_file, read_matrix
from bmmjax.cli.readers.numbers import number_column, read_numbers
from bmmjax.cli.readers.summary_rows import refuse_summaries
from bmmjax.cli.readers.tables import Table, as_text


class CountMatrix(NamedTuple):
    counts: Any  # series × samples, with the samples in the order of the design
    names: list[str] | None
    samples: list[str] | None


def _sample_columns(table: Table, design: Table) -> list[str]:
    """The columns that a column of the design names, in its order, or else the last ones."""
    fields, n_samples = table.header.fields, len(design.cells)
    if not pd.Index(fields).is_unique:
        raise ValueError(f"{table.source} has two columns with the same name. Rename one.")
    for name, column in design.as_typed().items():
        named = [as_text(value).strip() for value in column]
        found = set(named) & set(fields)
        if len(found) == n_samples:
            table.reading.notes.append(
                f"Matched the columns of {table.source} to {name!r} in {design.source}."
            )
            return named
        if 2 * len(found) >= n_samples and not all(text.isdigit() for text in found):
            missing = next((text for text in named if text not in fields), None)
            cause = (
                "names a sample twice" if missing is None else f"has {missing!r}, which {table.source} lacks"
            )
            raise ValueError(f"In {design.source}, the column {name!r} {cause}. Give one row per sample.")
    if not 0 <= len(fields) - n_samples <= 1:
        raise ValueError(
            f"{table.source} has {len(fields):,} columns and {design.source} has {n_samples:,} rows. "
            "Give one column per sample after the names, or name the samples in a column of the design."
        )
    table.reading.notes.append(
        f"Matched the columns of {table.source} to the rows of {design.source} in order."
    )
    return fields[-n_samples:]


def read_count_matrix(path: Path, design: Table, reading: Reading) -> CountMatrix:
    if is_matrix_file(path):
        if (matrix := read_matrix(path)).shape[1] != len(design.cells):
            raise ValueError(
                f"{path} has {matrix.shape[1]:,} columns and {design.source} {len(design.cells):,} rows. "
                "Give one column per sample, and one row of the design for each in the same order."
            )
        reading.notes.append(f"Matched the columns of {path} to the rows of {design.source} in order.")
        return CountMatrix(matrix, None, None)
    table = read_table(path, [], [], reading)
    samples = _sample_columns(table, design)
    columns: list[NDArray] = read_numbers(table, [number_column(table, name) for name in samples], [])
    for name, values in zip(samples, columns, strict=True):
        check_counts(values, name, table.place)
    refuse_summaries(table, columns)
    labels = table.header.fields[: min(map(table.header.fields.index, samples))]
    typed = table.as_typed()[labels].astype(object).fillna("").to_numpy().tolist() if labels else []
    names = [unicodedata.normalize("NFC", "_".join(as_text(x).strip() for x in row)) for row in typed] or None
    return CountMatrix(np.column_stack(columns), names, samples)
