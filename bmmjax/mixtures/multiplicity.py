"""How often each row counts in the sampler, given the rows' weights and their exact copies. NumPy.

In a table of a few coarse columns, rows are equal by chance, and each is new evidence. In a table of fine
measurements they are copies, which say how common the row is, but not that a cluster is that narrow.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_softmax

from bmmjax.mixtures.draws import Draws

_FEW_VALUES, _MOST_COPIES, _MOST_EXPANDED_ROWS = 10, 4, 200_000


class Selection(NamedTuple):
    """The sampler's rows. Those that do not count only have their labels drawn."""

    source: NDArray  # the table's row that each is
    counted: NDArray
    weights: NDArray  # its share of the weight of the table's equal rows
    stand_in: NDArray  # the sampler's row for each of the table's


def _is_grid(values: NDArray) -> bool:
    """Whether sorted distinct values are evenly or smoothly spaced, as those of rounded numbers are."""
    gaps = np.diff(values[~np.isnan(values)])
    return len(gaps) < _FEW_VALUES or bool(np.median(np.abs(np.diff(np.log(gaps)))) < 0.3)


def _are_copies(codes: NDArray, factors: NDArray, grids: list[bool], n_repeated: int) -> bool:
    """If distinct rows were repeated by chance, even more would differ by one step in one column.

    `grids` says which of the numeric columns, which come first, have steps at all.
    """
    keys, has_neighbour = codes @ factors, np.zeros(len(codes), bool)
    for j, factor in enumerate(factors if n_repeated else ()):
        if j >= len(grids):
            has_neighbour |= pd.Index(keys - codes[:, j] * factor).duplicated(keep=False)
        elif grids[j]:
            has_neighbour |= pd.Index(keys + factor).isin(keys) | pd.Index(keys - factor).isin(keys)
    return bool(has_neighbour.sum() < n_repeated / 2)


def every_row(n_rows: int) -> Selection:
    return Selection(np.arange(n_rows), np.ones(n_rows, bool), np.ones(n_rows), np.arange(n_rows))


def select_rows(x: NDArray, weights: NDArray | None, n_numeric: int, may_be_copies: bool = True) -> Selection:
    distinct_values, positions = zip(*(np.unique(column, return_inverse=True) for column in x.T), strict=True)
    codes, grids = (
        np.column_stack(positions).astype(np.uint64),
        list(map(_is_grid, distinct_values[:n_numeric])),
    )
    factors = np.random.default_rng(0).integers(2**64, size=(x.shape[1],), dtype=np.uint64)
    # The keys' order is as good as random, and does not depend on that of the rows.
    _, first, distinct = np.unique(codes @ factors, return_index=True, return_inverse=True)
    totals = np.bincount(distinct, weights)
    is_fraction = weights is not None and (weights % 1).any()
    n_repeated = int(np.count_nonzero(totals if is_fraction else totals > 1))
    is_frequency = not may_be_copies or not _are_copies(codes[first][totals > 0], factors, grids, n_repeated)
    if weights is None and is_frequency:
        return every_row(len(x))

    if is_frequency:
        n_rows = (
            np.count_nonzero(np.asarray(weights))
            if is_fraction
            else min(totals.sum(), max(len(x), _MOST_EXPANDED_ROWS))
        )
        expected = totals * (n_rows / totals.sum())
    else:
        expected = totals
        for _ in range(20):
            expected = np.minimum(expected / expected[totals > 0].mean(), _MOST_COPIES)
    # Systematic sampling rounds each expected count up or down.
    counts = np.diff(np.floor(np.r_[0, expected.cumsum()] + 0.5)).astype(int)
    copies = np.maximum(counts, 1)
    return Selection(
        first.repeat(copies),
        (counts > 0).repeat(copies),
        (totals / copies).repeat(copies),
        (copies.cumsum() - copies)[distinct],
    )


def reweighted(draws: Draws, groups: NDArray, weights: NDArray) -> Draws:
    """With the components' weights in proportion to their rows' weights, which whole copies only approach."""
    counts = draws.counts.reshape(-1, *draws.counts.shape[-2:])
    by_draw = [
        np.bincount(groups * counts.shape[2] + labels, weights, counts[0].size)
        for labels in draws.labels.reshape(len(counts), -1)
    ]
    sums = np.reshape(by_draw, draws.counts.shape)
    sums *= draws.counts.sum(axis=-1, keepdims=True) / np.maximum(sums.sum(axis=-1, keepdims=True), 1e-300)
    factors = np.divide(sums, draws.counts, out=np.ones(sums.shape), where=draws.counts > 0)
    log_weights = log_softmax(draws.parameters.log_weights + np.log(factors), axis=-1)
    return draws._replace(parameters=draws.parameters._replace(log_weights=log_weights))
