"""Turn what users pass as counts into checked series."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._tables.row_labels import Place, check_same_order, row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.betabinom.count_checks import Names
from bmmjax.betabinom.count_pairs import merge
from bmmjax.betabinom.fitting.blocks import SeriesSource
from bmmjax.betabinom.fitting.sources import (
    Entries,
    Listed,
    PairedTrials,
    SharedTrials,
    column_entries,
    column_sizes,
    values_at,
)

_ENTRIES_PER_CHECK = 1 << 20


class NamedSeries(NamedTuple):
    source: SeriesSource
    names: pd.Index | None  # None for one series that was given as a vector


class Axes(NamedTuple):
    """What the user calls a matrix's observations and series, and the number of the first of each."""

    observation: str = "row"
    series: str = "column"
    origin: int = 0


def one_series(h: Any, n: Any, sample_weight: Any = None) -> Listed:
    h, n, weight = checks.check_series(h, n, sample_weight)
    return Listed(merge(np.broadcast_to(0, len(h)), h, n, weight, 1))


def _long_table(
    h: Any, n: Any, sample_weight: Any, by: Any
) -> tuple[NDArray, NDArray, NDArray, Any, pd.Index]:
    """Each row's series, successes, trials and weight, and the names of the series."""
    place = row_namer(h)
    check_same_order(h, by, ("h", "by"))
    h, n, weight = checks.check_series(h, n, sample_weight)
    if np.shape(by) != h.shape:
        raise ValueError(f"by has shape {np.shape(by)} for {len(h):,} rows. Give one label per row.")
    series, labels = pd.factorize(pd.Series(by))
    if (series < 0).any():
        raise ValueError(f"{place(series.argmin())}, by is missing. Give the row a label, or drop it.")
    return series, h, n, weight, pd.Index(np.asarray(labels), name=getattr(by, "name", None) or "series")


def as_matrix(values: Any, name: str, transpose: bool = False) -> Any:
    """A NumPy array or a canonical CSC array. A sparse matrix stays sparse, and is never changed."""
    if isinstance(values, pd.DataFrame) and len(values.columns) and hasattr(values, "sparse"):
        # Only zeros may be left out: SciPy would read any other fill value as 0.
        is_zero_filled = all(dtype.fill_value == 0 for dtype in values.dtypes)
        values = values.sparse.to_coo() if is_zero_filled else values
    matrix = values if scipy.sparse.issparse(values) else checks.as_numbers(values, name)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but must be a matrix with at least one row and column."
        )
    matrix = matrix.T if transpose else matrix
    if isinstance(matrix, np.ndarray):
        return checks.without_rounding_errors(matrix)
    checks.as_numbers(np.zeros(0, matrix.dtype), name)
    if matrix.format in ("csc", "csr") and matrix.has_canonical_format:
        matrix = scipy.sparse.csc_array(matrix)
    else:  # repeated entries add up, which a narrow type cannot hold
        entries = matrix.tocoo()
        matrix = scipy.sparse.csc_array((entries.data.astype(float), entries.coords), entries.shape)
    matrix.data = checks.without_rounding_errors(matrix.data)
    return matrix


def _checked_ranges(matrix: Any, name: str, axes: Axes) -> Iterator[tuple[int, int, Entries, Place]]:
    """Check the entries of `matrix` a few columns at a time, and yield them."""
    chunk = np.cumsum(column_sizes(matrix)) // _ENTRIES_PER_CHECK
    edges = [*np.flatnonzero(np.diff(chunk, prepend=-1)), matrix.shape[1]]
    for first, last in itertools.pairwise(edges):
        entries = column_entries(matrix, first, last)

        def place(i: int, entries: Entries = entries, first: int = first) -> str:
            row, column = entries.rows[i] + axes.origin, entries.series[i] + first + axes.origin
            return f"In {axes.observation} {row}, {axes.series} {column}"

        checks.check_counts(entries.values, name, place)
        yield first, last, entries, place


def check_matrix(matrix: Any, name: str, axes: Axes) -> None:
    for _ in _checked_ranges(matrix, name, axes):
        pass


def shared_trials(successes: Any, n: Any, names: Names, axes: Axes) -> SharedTrials:
    """Check a matrix from `as_matrix` against one number of trials a row."""
    trials = checks.without_rounding_errors(checks.as_column(n, names.trials, successes.shape[0]))
    checks.check_counts(trials, names.trials, lambda row: f"In {axes.observation} {row + axes.origin}")
    for _, _, entries, place in _checked_ranges(successes, names.successes, axes):
        checks.check_within_trials(entries.values, trials[entries.rows], names, place)
    return SharedTrials(successes, trials.astype(np.int64))


def paired_trials(successes: Any, trials: Any, names: Names, axes: Axes, min_trials: int = 1) -> PairedTrials:
    """Check two matrices from `as_matrix` against each other."""
    check_matrix(trials, names.trials, axes)
    for first, last, entries, place in _checked_ranges(successes, names.successes, axes):
        checks.check_within_trials(entries.values, values_at(trials, first, last, entries), names, place)
    return PairedTrials(successes, trials, min_trials)


def _shape(values: Any, name: str) -> tuple[int, ...]:
    return values.shape if hasattr(values, "shape") else checks.as_numbers(values, name).shape


def _matrix_series(h: Any, n: Any) -> SharedTrials | PairedTrials:
    check_same_order(h, n, ("h", "n"))
    successes, shape = as_matrix(h, "h"), _shape(n, "n")
    rows = successes.shape[0]
    if shape == successes.shape:
        return paired_trials(successes, as_matrix(n, "n"), Names(), Axes())
    if shape in ((), (rows,), (rows, 1)):
        return shared_trials(successes, n, Names(), Axes())
    raise ValueError(
        f"h has shape {successes.shape} (observations × series), but n has shape {shape}. "
        f"Give n the same shape, or one value for each of the {rows:,} observations."
    )


def as_matrices(h: Any, n: Any, by: Any = None) -> tuple[SharedTrials | PairedTrials, pd.Index]:
    """Series whose observations keep their rows. A long table becomes a matrix with one entry per row."""
    if by is not None or len(_shape(h, "h")) < 2:
        series, h, n, _, names = _long_table(h, n, None, np.zeros(np.size(h), int) if by is None else by)
        h, n = (scipy.sparse.csc_array((x, (np.arange(len(x)), series))) for x in (h, n))
        return PairedTrials(h, n), names
    source = _matrix_series(h, n)
    names = h.columns if isinstance(h, pd.DataFrame) else pd.RangeIndex(len(source.listed_sizes))
    return source, pd.Index(names, name=names.name or "series")


def many_series(h: Any, n: Any, sample_weight: Any = None, by: Any = None) -> NamedSeries:
    """The columns of a matrix, the groups of a long table, or one vector."""
    if by is not None:
        series, h, n, weight, names = _long_table(h, n, sample_weight, by)
        return NamedSeries(Listed(merge(series, h, n, weight, len(names))), names)
    if len(_shape(h, "h")) < 2:
        return NamedSeries(one_series(h, n, sample_weight), None)
    if sample_weight is not None:
        raise ValueError(
            "sample_weight does not go with a matrix. Pass the series as a long table, with by=."
        )
    return NamedSeries(*as_matrices(h, n))
