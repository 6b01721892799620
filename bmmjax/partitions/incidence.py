"""Which items lie in which blocks. In this package, a block is one cluster of one draw.

Every summary is a product with this 0/1 matrix of items × blocks. It is kept as two sparse factors. One
partition, the anchor, puts the items in groups. In each draw most of a group lies in one block, and an item
that lies elsewhere is a stray. Only the groups and the strays are stored, so a product takes time in
proportion to the strays, and not to draws × items. The choice of the anchor affects speed only.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csr_array

from bmmjax.partitions.labels import check_same_items, read_draws, read_labels, small_spans

_VOTERS = 9
# A dense product does about this many operations in the time that a sparse one does one.
_DENSE_ADVANTAGE = 16


def _csr(data: NDArray, columns: NDArray, row_lengths: NDArray, n_columns: int) -> csr_array:
    index = sparse.get_index_dtype(maxval=max(n_columns, len(data)))
    starts = np.concatenate([[0], np.cumsum(row_lengths)]).astype(index)
    return csr_array((data, columns.astype(index, copy=False), starts), shape=(len(row_lengths), n_columns))


def grouping(groups: NDArray, members: NDArray, weights: NDArray, shape: tuple[int, int]) -> csr_array:
    """The matrix whose row g adds up `weights` times the `members` that have group g."""
    order = np.argsort(groups, kind="stable")
    return _csr(weights[order], members[order], np.bincount(groups, minlength=shape[0]), shape[1])


def indicator(labels: NDArray, weights: NDArray | None = None) -> csr_array:
    """Clusters × items, with each item's weight in the row of its cluster."""
    weights = np.ones(len(labels)) if weights is None else weights
    return grouping(labels, np.arange(len(labels)), weights, (labels.max() + 1, len(labels)))


def with_data(matrix: csr_array, data: NDArray) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def entry_rows(matrix: csr_array) -> NDArray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def reduce_rows(operation: np.ufunc, matrix: csr_array, data: NDArray) -> NDArray:
    """Reduce `data`, one value per stored entry of `matrix`, along each row. An empty row gives 0."""
    result, filled = np.zeros(matrix.shape[0]), np.diff(matrix.indptr) > 0
    result[filled] = operation.reduceat(data, matrix.indptr[:-1][filled])
    return result


class Incidence(NamedTuple):
    """Items × blocks, as the product `items @ parts`. The parts are the anchor's groups, then the blocks."""

    items: csr_array
    parts: csr_array
    block_draw: NDArray  # the draw of each block
    first_block: NDArray  # of each draw

    def select(self, rows: NDArray | slice) -> "Incidence":
        return self._replace(items=self.items[rows])

    def table(self, clusters: csr_array) -> csr_array:
        """Clusters × blocks: the number of items that each pair shares, given clusters × items."""
        return (clusters @ self.items) @ self.parts

    def by_part(self, values: csr_array) -> csr_array | NDArray:
        """Clusters × blocks as parts × clusters, the form that `totals` and `totals_at_labels` take."""
        is_dense = values.nnz * _DENSE_ADVANTAGE > values.shape[0] * values.shape[1]
        return self.parts @ (values.T.toarray(order="C") if is_dense else values.T)

    def totals(self, values: csr_array | NDArray) -> NDArray:
        """Items × clusters: the sum of each cluster's values over the blocks that hold the item."""
        product = self.items @ values
        return product.toarray() if sparse.issparse(product) else product

    def totals_at_labels(self, values: csr_array | NDArray, labels: NDArray) -> NDArray:
        """`totals`, but only for the cluster that `labels` gives each item."""
        items, lengths = self.items, np.diff(self.items.indptr)
        if sparse.issparse(values):
            return reduce_rows(np.add, items, items.data * values[items.indices, np.repeat(labels, lengths)])
        # A product with the flattened values is several times faster than indexing them.
        entries = np.repeat(labels.astype(sparse.get_index_dtype(maxval=values.size)), lengths)
        entries += items.indices * entries.dtype.type(values.shape[1])
        return _csr(items.data, entries, lengths, values.size) @ values.ravel()


def _usual_labels(draws: NDArray, anchor: NDArray) -> NDArray:
    """Draws × groups: the median label of a few members, which is the majority's if there is one."""
    sizes = np.bincount(anchor)
    places = (np.cumsum(sizes) - sizes)[:, None] + sizes[:, None] * np.arange(_VOTERS) // _VOTERS
    voters = np.argsort(anchor, kind="stable")[places]
    return np.sort(draws.take(voters, axis=1), axis=2)[:, :, _VOTERS // 2]


def _item_rows(draws: NDArray, anchor: NDArray, usual: NDArray, first_part: NDArray) -> csr_array:
    """1 for an item's group and, wherever it strays, 1 for its block and −1 for its group's block."""
    expected = usual.take(anchor, axis=1)
    item, draw = np.divmod(np.flatnonzero((draws != expected).T), len(draws))
    lengths = 1 + 2 * np.bincount(item, minlength=len(anchor))
    columns, data = np.repeat(anchor, lengths), np.ones(lengths.sum())
    place = 2 * np.arange(len(item)) + item + 1
    columns[place] = first_part[draw] + draws[draw, item]
    columns[place + 1], data[place + 1] = first_part[draw] + expected[draw, item], -1
    return _csr(data, columns, lengths, first_part[-1])


def build_incidence(draws: NDArray, anchor: NDArray) -> Incidence:
    widths = draws.max(axis=1).astype(np.intp) + 1
    first_block = np.concatenate([[0], np.cumsum(widths)])
    usual = _usual_labels(draws, anchor)
    n_blocks, n_groups = first_block[-1], usual.shape[1]
    columns = np.concatenate([(first_block[:-1, None] + usual).T.ravel(), np.arange(n_blocks)])
    parts = _csr(np.ones(len(columns)), columns, np.repeat([len(draws), 1], [n_groups, n_blocks]), n_blocks)
    items = [
        _item_rows(draws[:, some], anchor[some], usual, n_groups + first_block)
        for some in small_spans(len(anchor), len(draws))
    ]
    block_draw = np.repeat(np.arange(len(draws)), widths)
    return Incidence(sparse.vstack(items, format="csr"), parts, block_draw, first_block[:-1])


class Comparison(NamedTuple):
    """One partition against every draw."""

    labels: NDArray
    draws: NDArray
    incidence: Incidence
    table: csr_array  # clusters × blocks: the items that they share


def compare(labels: ArrayLike, draws: ArrayLike) -> Comparison:
    labels, draws = read_labels(labels), read_draws(draws)
    check_same_items(labels, draws, "labels", "draws")
    incidence = build_incidence(draws, labels)
    return Comparison(labels, draws, incidence, incidence.table(indicator(labels)))
