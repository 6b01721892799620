"""The member of the pool that classifies a row by its near neighbours, in a metric that is learned.

Every training row is a heavy-tailed component, so a class's density at x is the mean over its rows of

    closeness(x, row) = (1 + Σ_f w_f (f(x) − f(row))²)⁻⁸.

A feature f is the indicator of a level of a category, or a ramp, which rises over one short stretch of a
column's ranks and is flat elsewhere. Weights w near 0 drop an irrelevant column, and a large one puts a
sharp threshold, or the edge of a point mass, at its ramp. The weights maximise the leave-one-out probability
of the rows' classes, under a normal prior on their logarithms.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.arrays import AnyArray, materialise
from bmmjax._numerics.shapes import block_size, bucket, map_blocks, padded
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax.classifier.training import Training, class_shares, sample_of_classes, stratified_folds

_POWER = 8
_FOLDS, _STEPS, _LEARNING_RATE = 3, 32, 0.3
_PRIOR_SDS = {"all": 3.0, "column": 1.5, "feature": 1.0}  # of the three parts that add up to a log-weight
# A step of learning classifies some rows, the queries, by their closeness to others, the references.
_QUERIES, _REFERENCES, _LEARNING_ROWS = 256, 1024, 4096
_MOST_COMPONENTS = 16384
_TILE = 256  # the components that meet a block of rows at one time
_PRIOR_SHARE = 1e-4  # of every prediction, which keeps probabilities away from 0


class Ramps(NamedTuple):
    """One entry per feature. Padding has a `height` of 0."""

    column: AnyArray
    slope: AnyArray  # the number of ramps in a numeric column, and 0 for a category
    step: AnyArray  # which ramp, or which level
    height: AnyArray  # makes a column's squared distance between two random rows about 1
    mean: AnyArray
    variance: AnyArray


class _Features(NamedTuple):
    values: Array  # centred, and 0 where missing
    present: Array
    squares: Array  # their expectation where missing


def _features(ramps: Ramps, ranks: Array) -> _Features:
    x = ranks[:, ramps.column]
    raw = jnp.where(ramps.slope > 0, jnp.clip(x * ramps.slope - ramps.step, 0, 1), x == ramps.step)
    values = jnp.where(jnp.isnan(x), 0, ramps.height * raw - ramps.mean)
    return _Features(values, 1.0 - jnp.isnan(x), values**2 + jnp.isnan(x) * ramps.variance)


@jax.jit
def _with_moments(ramps: Ramps, ranks: Array, n_rows: int) -> Ramps:
    values, present, _ = _features(ramps, ranks)
    present *= jnp.arange(len(ranks))[:, None] < n_rows
    mean, square = ((present * x).sum(0) / jnp.maximum(present.sum(0), 1) for x in (values, values**2))
    return ramps._replace(mean=mean, variance=jnp.maximum(square - mean**2, 0))


def _padded_ranks(ranks: NDArray, n_rows: int) -> NDArray:
    """Padded, so that tables of about one shape share their programs."""
    return padded(ranks, n_rows, bucket(ranks.shape[1], 32))


def _closeness(query: _Features, reference: _Features, weights: Array, incomplete: bool) -> Array:
    """(queries, references). What a query misses is left out of the distance."""
    weighted, query_norms = query.values * weights, (query.values**2 @ weights)[:, None]
    norms = (query.present * weights) @ reference.squares.T if incomplete else reference.squares @ weights
    return lax.integer_pow(1 / (1 + query_norms + norms - 2 * weighted @ reference.values.T), _POWER)


@functools.partial(jax.jit, static_argnames="incomplete", compiler_options=QUICK_COMPILE_OPTIONS)
def _learn(
    ramps: Ramps, ranks: Array, y: Array, batches: Array, n_rows: Array, offset: Array, incomplete: bool
) -> Array:
    """The log-weights. A batch is the positions of its references, or −1, and its first ones are queries."""
    table, column = _features(ramps, ranks), ramps.column

    def log_weights(parts: dict[str, Array]) -> Array:
        return offset + parts["all"] + parts["column"][column] + parts["feature"]

    def loss(parts: dict[str, Array], batch: Array) -> Array:
        reference, asked = jax.tree.map(lambda x: x[batch], table), batch[:_QUERIES]
        query = jax.tree.map(lambda x: x[:_QUERIES], reference)
        closeness = _closeness(query, reference, jnp.exp(log_weights(parts)), incomplete)
        closeness = jnp.where((batch >= 0) & (asked[:, None] != batch), closeness, 0)
        correct = jnp.where(y[asked, None] == y[batch], closeness, 0).sum(1) / (closeness.sum(1) + 1e-100)
        log_likelihood = jnp.log(correct + 1 / n_rows).mean(where=asked >= 0) * n_rows
        return sum(jnp.sum((parts[name] / sd) ** 2) for name, sd in _PRIOR_SDS.items()) / 2 - log_likelihood

    optimiser = optax.adam(lambda t: _LEARNING_RATE * jnp.minimum(1, 2.5 * (1 - t / _STEPS)), b1=0.7, b2=0.95)

    def step(carry: tuple[dict[str, Array], optax.OptState], batch: Array) -> tuple[tuple, None]:
        updates, state = optimiser.update(jax.grad(loss)(carry[0], batch), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = {"all": jnp.zeros(()), "column": jnp.zeros(len(column)), "feature": jnp.zeros(len(column))}
    return log_weights(lax.scan(step, (start, optimiser.init(start)), batches)[0][0])


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE_OPTIONS)
def _class_sums(
    ramps: Ramps, weights: Array, ranks: Array, left_out: Array, tiles: Array, shares: Array, n_tiles: int
) -> Array:
    """Each row's closeness to every component but the one that is `left_out`, times their `shares`."""
    query = materialise(_features, ramps, ranks)

    def total(incomplete: bool) -> Array:
        def add(tile: Array, sums: Array) -> Array:
            closeness = _closeness(query, _features(ramps, tiles[tile]), weights, incomplete)
            is_other = left_out[:, None] != tile * _TILE + jnp.arange(_TILE)
            return sums + materialise(lambda x: jnp.where(is_other, x, 0), closeness) @ shares[tile]

        return lax.fori_loop(0, n_tiles, add, jnp.zeros((len(ranks), shares.shape[2])))

    return lax.cond(jnp.isnan(ranks).any(), lambda: total(True), lambda: total(False))


class LocalMixture(NamedTuple):
    ramps: Ramps
    log_weights: NDArray
    ranks: NDArray  # of the rows that have a component
    classes: NDArray
    class_sizes: NDArray  # among all training rows

    def _sums(self, ranks: NDArray, left_out: NDArray, shares: NDArray) -> NDArray:
        """`_class_sums` for any number of rows, and for `shares` of (components, anything)."""
        capacity, size = bucket(len(shares), 4 * _TILE), block_size(len(ranks))
        tables = _padded_ranks(self.ranks, capacity), padded(shares, capacity, bucket(shares.shape[1], 8))
        tiles = jax.device_put([table.reshape(-1, _TILE, table.shape[1]) for table in tables])
        weights, n_tiles = np.exp(self.log_weights), -(-len(shares) // _TILE)
        order = np.argsort(np.isnan(ranks).any(axis=1), kind="stable")  # complete blocks cost half as much

        def of_block(positions: NDArray) -> Array:
            block = _padded_ranks(ranks[order[positions]], size)
            return _class_sums(self.ramps, weights, block, left_out[order[positions]], *tiles, n_tiles)

        return map_blocks(of_block, len(ranks), size)[np.argsort(order), : shares.shape[1]]

    def log_posteriors(
        self, ranks: NDArray, row_weights: NDArray, left_out: NDArray | None = None
    ) -> NDArray:
        """(draws, rows, classes), for `row_weights` of (draws, components).

        `left_out` gives the component that each row does not see, or −1.
        """
        priors = class_shares(self.class_sizes)
        is_member = self.classes[:, None] == np.arange(len(priors))
        shares = row_weights.T[..., None] * (is_member * priors / is_member.sum(axis=0))[:, None]
        left_out = np.full(len(ranks), -1) if left_out is None else left_out
        sums = self._sums(ranks, left_out, shares.reshape(len(shares), -1))
        sums = sums.reshape(len(ranks), len(row_weights), -1).swapaxes(0, 1) + 1e-200
        return np.log((1 - _PRIOR_SHARE) * sums / sums.sum(axis=-1, keepdims=True) + _PRIOR_SHARE * priors)


def _make_ramps(training: Training, ranks: NDArray, size: int) -> Ramps:
    """The features, with their moments among at most `size` rows of `ranks`."""
    n_ramps = int(np.clip(192 // max(training.n_numeric, 1), 4, 12))
    counts = [n_ramps] * training.n_numeric + list(training.levels)
    column, step = np.repeat(np.arange(len(counts)), counts), np.concatenate(list(map(np.arange, counts)))
    slope = n_ramps * (column < training.n_numeric)
    height = np.where(slope > 0, np.sqrt(3 / n_ramps), np.sqrt(0.5))
    ramps = Ramps(column, slope, step, height, 0 * height, 0 * height)
    ramps = jax.tree.map(lambda field: padded(field, -(-len(column) // 32) * 32), ramps)
    return jax.tree.map(np.array, _with_moments(ramps, _padded_ranks(ranks, size), len(ranks)))


def _component_rows(y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    """At most about `most` rows. Only the large classes lose some."""
    sizes = np.bincount(y)
    ascending = np.sort(sizes)
    caps = (most - np.cumsum(ascending) + ascending) // np.arange(len(sizes), 0, -1)
    return sample_of_classes(y, np.full(len(sizes), max(caps.max(), 1)), generator)


def _learn_log_weights(
    ramps: Ramps, ranks: NDArray, y: NDArray, size: int, incomplete: bool, generator: np.random.Generator
) -> NDArray:
    """There are at most `size` rows. Tables of one `size` share a compiled program."""
    batch, offset = min(size, _REFERENCES), np.log(30 / _POWER / np.sqrt(ranks.shape[1]))
    batches = np.array([padded(generator.permutation(len(y))[:batch] + 1, batch) - 1 for _ in range(_STEPS)])
    arguments = _padded_ranks(ranks, size), padded(y, size), batches, np.float64(len(y)), offset
    return np.array(_learn(ramps, *arguments, incomplete))


def fit_local_mixture(
    training: Training, ranks: NDArray, generator: np.random.Generator
) -> tuple[LocalMixture, NDArray]:
    """The mixture, and the scored rows' log-probabilities under weights that were learned without them."""
    y, incomplete = training.y, bool(np.isnan(ranks).any())
    size = min(bucket(len(y) - len(y) // _FOLDS, 128), _LEARNING_ROWS)
    ramps = _make_ramps(training, ranks[generator.permutation(len(y))[:size]], size)
    kept = _component_rows(y, _MOST_COMPONENTS, generator)
    mixture = LocalMixture(ramps, np.empty(0), ranks[kept], y[kept], training.class_sizes)

    component = np.full(len(y), -1)
    component[kept] = np.arange(len(kept))
    folds, log_weights = stratified_folds(y, _FOLDS, generator), []
    left_out = np.empty((len(training.scored), len(mixture.class_sizes)))
    for fold in range(_FOLDS):
        rows = generator.permutation(np.flatnonzero(folds != fold))[:size]
        log_weights.append(_learn_log_weights(ramps, ranks[rows], y[rows], size, incomplete, generator))
        if (is_held := folds[training.scored] == fold).any():
            held, blind = training.scored[is_held], mixture._replace(log_weights=log_weights[-1])
            left_out[is_held] = blind.log_posteriors(ranks[held], np.ones((1, len(kept))), component[held])[0]
    return mixture._replace(log_weights=np.mean(log_weights, axis=0)), left_out
