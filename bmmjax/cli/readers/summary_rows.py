"""Rows of totals, averages and notes, which would be fitted as if they were observations."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bmmjax.cli.readers.tables import Table

_WORDS = {
    "totals": r"(grand |sub-?)?(totals?|sum|summe|gesamt|all|overall)\b",
    "averages": r"(mean|average|avg)\b",
    "other statistics": r"(median|sd|s\.d|std|stdev|sem?|min|max|count)\b",
}
_ROWS_AT_THE_END = 6


def _kind_of(table: Table, row: int) -> str | None:
    """The summary that a row's text announces. A word that other rows have too is just a category."""
    for position, cell in enumerate(table.cells.iloc[row]):
        for kind, words in _WORDS.items():
            is_named = isinstance(cell, str) and re.match(rf"(?i)\s*{words}", cell)
            if is_named and (table.cells.iloc[:, position] == cell).sum() == 1:
                return kind
    return None


def _is_rounded(value: float, exact: float) -> bool:
    """Whether `value` is `exact` to as many decimals as it has, and at most ten."""
    decimals = len(np.format_float_positional(value, 10).partition(".")[2])
    return abs(value - exact) <= 0.51 * 10.0**-decimals + 1e-12 * abs(exact)


def _matches(kind: str | None, values: NDArray, others: NDArray) -> bool:
    """Whether one row's `values` are that kind of summary of the `others`, which are (columns, rows)."""
    sums, is_filled = np.nansum(others, axis=1), ~np.isnan(values)
    if kind == "totals":  # of some columns, and perhaps of numbers that were rounded afterwards
        has_addends = (np.abs(others) > 0).sum(axis=1) > 1
        return bool((np.isclose(values, sums, 1e-3) & (values != 0) & has_addends).any())
    if kind == "averages":
        means = sums / np.maximum((~np.isnan(others)).sum(axis=1), 1)
        return 2 * sum(map(_is_rounded, values[is_filled], means[is_filled])) > is_filled.sum()
    # Without a label, only an exact sum of several rows in each of several columns is evidence.
    is_sum = len(values) > 1 and values.any() and np.isclose(np.nan_to_num(values), sums, 1e-9, 0).all()
    return bool(is_sum and (np.abs(others) > 0).any(axis=0).sum() > 3)


def refuse_summaries(table: Table, columns: Sequence[NDArray]) -> None:
    """Refuse a row at the top or the bottom that holds the totals or the averages of the other rows."""
    n_rows = len(table.cells)
    if n_rows < 3 or not len(columns):
        return
    values, ends = np.array(columns), [0, *range(max(1, n_rows - _ROWS_AT_THE_END), n_rows)]
    named = {row: kind for row in ends if (kind := _kind_of(table, row))}
    for row in sorted({0, n_rows - 1, *named}):
        others = np.delete(values, [row, *named], axis=1)
        for kind in dict.fromkeys([named.get(row), None]):
            if _matches(kind, values[:, row], others):
                table.reading.suspect(
                    f"{table.place(row)}, the numbers are the {kind or 'totals'} of the other rows, so this "
                    "does not look like an observation. Remove the row."
                )


def refuse_footnote(table: Table) -> None:
    """Refuse a last row that has only a first cell, if that text is unlike the others in its column."""
    cells = table.cells
    if cells.shape[1] < 3 or cells.iloc[-1, 1:].notna().any():
        return
    has_values = cells.iloc[:, 1:].notna().any(axis=1).to_numpy()
    end = len(cells) - int(has_values[::-1].argmax())
    usual = [str(cell) for cell in cells.iloc[:end, 0]]
    signs = set(":*#`©").difference(*usual)
    for row, text in enumerate(map(str, cells.iloc[end:, 0]), start=end):
        if signs & set(text) or (" " in text and len(text) > 2 * max(map(len, usual))):
            table.reading.suspect(
                f"{table.place(row)}, only the first cell is filled, so this looks like a note. "
                "Remove the line."
            )
