"""Two matrices of counts as a list of their distinct count pairs, and of the items that hold each.

A count pair is a distinct (column, h, n). The likelihood is evaluated once for each pair, and sparse
products carry the results to the items. So nothing grows with the number of entries that have no reads.

With one n for each item, as in documents × words, every entry has trials and most have h = 0. An item then
holds the sum over all columns of the pairs (column, 0, n), and each success swaps one of those for its pair.
That sum is a smooth function of n, so it is interpolated between a few nodes.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.interpolate import BarycentricInterpolator

from bmmjax._numerics.arrays import AnyArray
from bmmjax._runtime.wording import counted
from bmmjax._tables.row_labels import check_same_order
from bmmjax.betabinom.count_checks import Names, as_numbers
from bmmjax.betabinom.count_input import Axes, as_matrix, paired_trials, shared_trials

# In ln n, the sum over n is analytic within π of the real line. Its relative error is then about 1e-7.
_NODES_PER_LOG_RANGE, _FEWEST_NODES = 2, 5


class Pairs(NamedTuple):
    column: AnyArray
    h: AnyArray
    n: AnyArray

    def take(self, chosen: NDArray) -> "Pairs":
        return Pairs(self.column[chosen], self.h[chosen], self.n[chosen])


class Entries(NamedTuple):
    """Items hold groups of pairs. A group is one pair, apart from those that sum all columns at a node."""

    held: Any  # a CSR array of (items, groups), with weights
    group: NDArray  # of each pair, in rising order
    pairs: Pairs
    n_columns: int

    @property
    def n_items(self) -> int:
        return self.held.shape[0]

    def _by_group(self, values: NDArray) -> NDArray:
        if len(values) == self.held.shape[1]:
            return values
        return np.add.reduceat(values, np.searchsorted(self.group, np.arange(self.held.shape[1])))

    def by_item(self, values: NDArray) -> NDArray:
        """From (pairs, ...) to each item's sum over its entries."""
        return self.held @ self._by_group(values)

    def labelled(self, labels: NDArray, n_labels: int) -> Any:
        """`held` as (items, groups × labels), with each item's entries under its label."""
        held = self.held
        places = held.indices * np.int64(n_labels) + np.repeat(labels, np.diff(held.indptr))
        return scipy.sparse.csr_array(
            (held.data, places, held.indptr), (len(labels), held.shape[1] * n_labels)
        )

    def by_item_at(self, table: NDArray, labels: NDArray) -> NDArray:
        """As `by_item`, of only that column of the table which is the item's label."""
        return self.labelled(labels, table.shape[1]) @ self._by_group(table).ravel()

    def by_pair(self, values: NDArray) -> NDArray:
        """From (items, ...) to each pair's sum over the items that hold it."""
        sums = self.held.T @ values
        return sums[self.group] if len(self.group) > len(sums) else sums

    def by_column(self, values: NDArray) -> NDArray:
        """From a value for each pair to each column's sum over its entries."""
        return np.bincount(self.pairs.column, self.by_pair(np.ones(self.n_items)) * values, self.n_columns)

    def of_items(self, items: NDArray) -> Self:
        """Some of the items, and only the pairs that they hold."""
        held = self.held[items]
        is_held = np.bincount(held.indices, minlength=held.shape[1]) > 0
        number, kept = np.cumsum(is_held, dtype=np.int32) - 1, is_held[self.group]
        held = scipy.sparse.csr_array(
            (held.data, number[held.indices], held.indptr), (held.shape[0], is_held.sum())
        )
        return type(self)(held, number[self.group[kept]], self.pairs.take(kept), self.n_columns)


class Counts(NamedTuple):
    """Checked successes as a CSC array, and trials as another or as one number for each item."""

    h: Any
    n: Any

    def column_totals(self) -> tuple[NDArray, NDArray]:
        trials = self.n.sum(0) if self.n.ndim == 2 else np.full(self.h.shape[1], self.n.sum())
        return self.h.sum(0), trials

    def item_trials(self) -> NDArray:
        return self.n.sum(1) if self.n.ndim == 2 else self.n

    def varying_columns(self) -> NDArray:
        """The columns that could tell items apart: they have a success and a failure, and two items."""
        successes, trials = self.column_totals()
        n_items = np.diff(self.n.indptr) if self.n.ndim == 2 else np.count_nonzero(self.n)
        return np.flatnonzero((successes > 0) & (successes < trials) & (n_items > 1))

    def successes_at_trials(self) -> NDArray:
        """One for each stored entry of a matrix of trials."""
        return (self.h + self.n).data - self.n.data

    def entries(self, columns: NDArray) -> Entries:
        if self.n.ndim == 2:
            some = Counts(self.h[:, columns], self.n[:, columns])
            return _list_pairs(some.n, some.successes_at_trials(), some.n.data)
        return _with_shared_trials(self.h[:, columns], self.n)


def _compressed(matrix: Any) -> Any:
    """A CSC array of float64 that stores no zeros, and is not the user's."""
    result = scipy.sparse.csc_array(matrix, dtype=float, copy=True)
    result.eliminate_zeros()
    return result


def check_matrices(h: Any, n: Any, names: Names, axes: Axes) -> Counts:
    """Successes and trials that are both items × columns."""
    successes, trials = as_matrix(h, names.successes), as_matrix(n, names.trials)
    if successes.shape != trials.shape:
        (items, columns), axis = successes.shape, int(successes.shape[0] == trials.shape[0])
        raise ValueError(
            f"{names.successes} has {counted(items, axes.observation)} and {counted(columns, axes.series)}, "
            f"but {names.trials} has {trials.shape[0]:,} and {trials.shape[1]:,}, so {axes[axis]} "
            f"{min(successes.shape[axis], trials.shape[axis]) + axes.origin} is in only one of them. "
            "Give two matrices of the same shape."
        )
    paired_trials(successes, trials, names, axes)
    return Counts(_compressed(successes), _compressed(trials))


def check_counts(h: Any, n: Any) -> Counts:
    """`h` is items × columns. `n` has that shape, or is one number for each item, or one for all."""
    check_same_order(h, n, ("h", "n"))
    shape = n.shape if hasattr(n, "shape") else as_numbers(n, "n").shape
    if len(shape) > 1 and shape[1:] != (1,):
        return check_matrices(h, n, Names(), Axes("item"))
    successes = as_matrix(h, "h")
    return Counts(
        _compressed(successes), shared_trials(successes, n, Names(), Axes("item")).trials.astype(float)
    )


def _list_pairs(pattern: Any, h: NDArray, n: NDArray) -> Entries:
    """`h` and `n` are the values at the stored entries of the CSC array `pattern`."""
    # Hashing takes a fraction of the time of sorting.
    counts, distinct = pd.factorize(h + 1j * n)
    column = np.repeat(np.arange(pattern.shape[1]), np.diff(pattern.indptr))
    pair, keys = pd.factorize(column * len(distinct) + counts)
    column, counts = np.divmod(keys, max(len(distinct), 1))
    # Single trials cost little to evaluate, as long as they lie together.
    order = np.argsort(distinct.imag[counts] > 1, kind="stable")
    places = pattern.indices.astype(np.int32), np.argsort(order).astype(np.int32)[pair]
    held = scipy.sparse.csr_array((np.ones(len(pair)), places), (pattern.shape[0], len(keys)))
    pairs = Pairs(column, distinct.real[counts], distinct.imag[counts]).take(order)
    return Entries(held, np.arange(len(keys)), pairs, pattern.shape[1])


def _interpolation(n: NDArray) -> tuple[NDArray, NDArray]:
    """Nodes, and each item's weights on them for a function of n that is 0 at 0."""
    lengths = np.unique(n[n > 0])
    low, high = np.log(lengths[[0, -1]]) if len(lengths) else (0, 0)
    size = _FEWEST_NODES + int(_NODES_PER_LOG_RANGE * (high - low))
    if len(lengths) <= size:
        return lengths, (n[:, None] == lengths).astype(float)
    logs = low + (high - low) * (1 + np.polynomial.chebyshev.chebpts2(size)) / 2
    weights = BarycentricInterpolator(logs, np.eye(size), rng=0)(np.log(np.maximum(n, lengths[0])))
    return np.exp(logs), weights * n[:, None] / np.exp(logs)


def _with_shared_trials(h: Any, n: NDArray) -> Entries:
    added, removed = (_list_pairs(h, successes, n[h.indices]) for successes in (h.data, 0 * h.data))
    nodes, weights = _interpolation(n)
    n_columns, n_listed = h.shape[1], len(added.group) + len(removed.group)
    if not n_columns:
        return added
    node, column = np.divmod(np.arange(len(nodes) * n_columns), n_columns)
    zeros = Pairs(column, 0 * column, nodes[node])
    return Entries(
        scipy.sparse.hstack([added.held, -removed.held, scipy.sparse.csr_array(weights)], "csr"),
        np.concatenate([np.arange(n_listed), n_listed + node]),
        Pairs._make(map(np.concatenate, zip(added.pairs, removed.pairs, zeros, strict=True))),
        n_columns,
    )
