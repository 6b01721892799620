"""Rows of totals, which are no observations."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bmmjax.cli.readers.grids import Table

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?(totals?|sum|summe|gesamt|all|overall)\b")
_AVERAGE = re.compile(r"(?i)\s*(mean|average|avg)\b")


def refuse_totals(table: Table, columns: Sequence[NDArray]) -> None:
    """A first or last row of totals or averages would be fitted as one more observation."""
    values = np.transpose(columns)
    if len(values) < 3:
        return
    sums, counts = np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0)
    values = np.nan_to_num(values)
    for row in (len(values) - 1, 0):
        own, texts = values[row], [str(cell) for cell in table.cells.iloc[row]]
        # A labelled row may have been rounded.
        is_total = any(map(_TOTAL.match, texts)) and (np.isclose(own, sums - own, 1e-3) & (own != 0)).any()
        is_mean = any(map(_AVERAGE.match, texts)) and np.isclose(own * counts, sums, 1e-2).any()
        is_sum = np.isclose(2 * own, sums, rtol=1e-9, atol=0)
        is_unlikely = is_sum.all() and own.any() and len(own) > 1 and np.count_nonzero(values.any(axis=1)) > 4
        if is_total or is_mean or is_unlikely:
            kind, name = ("means", "averages") if is_mean else ("sums", "totals")
            raise ValueError(
                f"{table.place(row)}, the numbers are the {kind} of all other rows, so this looks like a "
                f"row of {name}. Remove it, or move it between other rows if it is an observation."
            )
