"""The blocked Gibbs sampler of a beta-binomial mixture, on count pairs in place of dense rows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.arrays import AnyArray, materialise, reduce_slices
from bmmjax._numerics.random_stream import RandomStream, categorical
from bmmjax._numerics.shapes import bucket, padded
from bmmjax.clones.entries import Entries, Pairs
from bmmjax.mixtures.gibbs import Parameters, Sampler, State, first_state
from bmmjax.mixtures.kernels.beta_binomial import Columns, PairFunction, SumPairs, log_precision, pair_value
from bmmjax.mixtures.partition import Partition, count_rows, regroup

_TILE, _BLOCK = 8, 512


class Start(NamedTuple):
    """Where the chains begin. Whether a column differs is a probability here."""

    labels: AnyArray
    logit: AnyArray  # (clusters, columns)
    pooled_logit: AnyArray
    columns: Columns


class PairRows(NamedTuple):
    """`Entries` for the device. Each item's entries fill some tiles, and padding has a weight of 0."""

    held: AnyArray  # (blocks, _TILE, tiles): groups
    weight: AnyArray
    item: AnyArray  # (blocks, tiles)
    group: AnyArray  # of each pair, or None where every group is one pair
    pairs: Pairs
    start: Start
    valid: AnyArray  # (1, items)
    position: AnyArray


def _room(size: int, unit: int) -> int:
    """A multiple of `unit`, from few enough choices that similar data share a compiled program."""
    step = max(bucket(size, unit) // 8, unit)
    return -(-max(size, 1) // step) * step


def make_pair_rows(entries: Entries, start: Start) -> PairRows:
    held, sizes = entries.held, np.diff(entries.held.indptr)
    tiles = -(-sizes // _TILE)
    n_tiles, n_pairs = _room(tiles.sum(), _BLOCK), _room(len(entries.group), _BLOCK)
    places = np.arange(held.nnz) + np.repeat(_TILE * (np.cumsum(tiles) - tiles) - held.indptr[:-1], sizes)

    def tiled(values: NDArray, dtype: type) -> NDArray:
        flat: NDArray = np.zeros(n_tiles * _TILE, dtype)
        flat[places] = values
        return np.ascontiguousarray(flat.reshape(-1, _BLOCK, _TILE).swapaxes(1, 2))

    is_grouped, n_items = len(entries.group) > held.shape[1], _room(len(sizes), 64)
    return PairRows(
        tiled(held.indices, np.int32),
        tiled(held.data, float if is_grouped else np.int8),
        padded(np.repeat(np.arange(len(sizes), dtype=np.int32), tiles), n_tiles).reshape(-1, _BLOCK),
        padded(entries.group, n_pairs) if is_grouped else None,
        Pairs(*(padded(x, n_pairs) for x in entries.pairs)),
        start._replace(labels=padded(start.labels, n_items)[None]),
        (np.arange(n_items) < len(sizes))[None],
        np.arange(len(sizes)),
    )


def _pair_sums(rows: PairRows, labels: Array, n_components: int) -> SumPairs:
    """Sums over only those pairs that each component holds."""
    n_pairs, n_columns = len(rows.pairs.h), len(rows.start.pooled_logit)

    def add_block(index: Array, total: Array) -> Array:
        places = labels[rows.item[index]] * n_pairs + rows.held[index]
        return total.at[places.ravel()].add(rows.weight[index].ravel(), mode="promise_in_bounds")

    table = lax.fori_loop(0, len(rows.item), add_block, jnp.zeros(n_components * n_pairs))
    if rows.group is not None:
        table = table.reshape(n_components, -1)[:, rows.group].ravel()
    ranks = jnp.cumsum(table != 0, dtype=jnp.int32)
    places = jnp.arange(table.size, dtype=jnp.int32)
    n_held, listed = (
        ranks[-1],
        (0 * places).at[jnp.where(table != 0, ranks - 1, table.size)].set(places, mode="drop"),
    )

    def sum_pairs(function: PairFunction, *parameters: Array) -> Array:
        def of_block(index: Array) -> tuple[Array, Array]:
            at = lax.dynamic_slice(listed, [index * _BLOCK], [_BLOCK])
            frequency = jnp.where(index * _BLOCK + jnp.arange(_BLOCK) < n_held, table[at], 0)
            component, pair = jnp.divmod(at, n_pairs)
            place = component * n_columns + rows.pairs.column[pair]
            chosen = rows.pairs.h[pair], rows.pairs.n[pair], *(x.ravel()[place] for x in parameters)
            values = materialise(function, *materialise(lambda *x: x, *chosen))
            return place, jnp.where(frequency != 0, frequency * values, 0).T

        def add(index: Array, total: Array) -> Array:
            place, values = of_block(index)
            return total.at[place].add(values, mode="promise_in_bounds")

        zeros = jnp.zeros((n_components * n_columns, jax.eval_shape(of_block, n_held)[1].shape[1]))
        return lax.fori_loop(0, -(-n_held // _BLOCK), add, zeros).T.reshape(-1, n_components, n_columns)

    return sum_pairs


def _item_scores(rows: PairRows, logit: Array, columns: Columns) -> Array:
    """(components, items): log-likelihoods, without the binomial coefficients."""
    log_size = materialise(log_precision, logit, columns.level, columns.slope)

    def of_pairs(pairs: Pairs) -> Array:
        return pair_value(pairs.h, pairs.n, logit[:, pairs.column], log_size[:, pairs.column], pairs.n)[0].T

    blocks = jax.tree.map(lambda x: x.reshape(-1, _BLOCK // 2), rows.pairs)
    table = lax.map(of_pairs, blocks).reshape(-1, len(logit))
    if rows.group is not None:
        table = jax.ops.segment_sum(table, rows.group, len(table))

    def add_block(index: Array, total: Array) -> Array:
        values = table.at[rows.held[index]].get(mode="promise_in_bounds") * rows.weight[index][..., None]
        return total.at[rows.item[index]].add(reduce_slices(jnp.add, values), mode="promise_in_bounds")

    return lax.fori_loop(0, len(rows.item), add_block, jnp.zeros((rows.valid.size, len(logit)))).T


@dataclasses.dataclass(frozen=True)
class CountSampler(Sampler):
    """The sampler of `mixture_model` with a `BetaBinomial` kernel, for rows from `make_pair_rows`.

    It keeps the columns' parameters once, among the hyperparameters, and not in every atom.
    """

    work_per_item: int = dataclasses.field(default=1, compare=False)

    @property
    def work_per_label(self) -> int:
        return self.n_components * self.work_per_item

    def initial_labels(self, generator: np.random.Generator, rows: PairRows, n_clusters: int) -> NDArray:
        return rows.start.labels

    def init(self, key: Array, labels: Array, rows: PairRows) -> State:
        start, k, (key, start_key) = rows.start, self.n_components, jax.random.split(key)
        differs = jax.random.bernoulli(start_key, start.columns.differs).astype(float)
        logit = (
            jnp.broadcast_to(start.pooled_logit, (k, len(differs))).at[: len(start.logit)].set(start.logit)
        )
        hyper = start.columns._replace(differs=differs)._asdict()
        atoms, counts = {"logit": jnp.where(differs, logit, start.pooled_logit)}, jnp.zeros((1, k))
        parameters = Parameters(hyper | {"share": differs.mean()}, atoms, self.prior.initial_state(k), counts)
        return first_state(key, parameters, Partition(labels, None, counts), None)

    def sweep(self, state: State, rows: Any, n_tuning: Array | int) -> State:
        """The parameters given the labels, and then the labels given the parameters."""
        kernel, prior, k, old = self.kernel, self.prior, self.n_components, state.parameters
        key, stream_key = jax.random.split(state.key)
        stream = RandomStream(stream_key)

        def partition_of(labels: Array) -> Partition:
            return Partition(labels, None, count_rows(0 * labels, rows.valid, labels, 1, k))

        partition = partition_of(state.partition.labels)
        swaps = prior.reorder(stream, old.prior_state, partition.counts)
        labels, _, counts = regroup(partition, swaps, k)
        prior_state, log_weights = prior.update(stream, old.prior_state, counts, labels.size)

        columns = Columns._make(old.hyper[name] for name in Columns._fields)
        share, sum_pairs = kernel.update_share(stream, columns.differs), _pair_sums(rows, labels[0], k)
        logit, columns = kernel.step(stream, share, old.atoms["logit"][swaps], columns, sum_pairs)

        scores = _item_scores(rows, logit, columns) + materialise(jnp.transpose, log_weights)
        labels, log_totals = categorical(scores, stream.uniform((labels.size,)))
        parameters = Parameters(
            columns._asdict() | {"share": share}, {"logit": logit}, prior_state, log_weights
        )
        log_likelihood = jnp.where(rows.valid[0], log_totals, 0).sum()
        return State(key, state.sweeps + 1, parameters, partition_of(labels[None]), None, log_likelihood)
