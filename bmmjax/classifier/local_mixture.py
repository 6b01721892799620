"""A mixture with one heavy-tailed component for each training row, in a metric that is learned.

A class's density at x is the mean of (1 + d(x, row))⁻⁸ over its rows. d is a weighted sum of squares over
features: a column's ranks cut into ramps, or a category's levels. A weight near 0 drops an irrelevant
column, and a large one puts a sharp threshold, or the edge of a point mass, at its ramp. The weights
maximise the leave-one-out probability of the rows' classes, under a normal prior on their logarithms.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.arrays import AnyArray, stage
from bmmjax._numerics.shapes import bucket, padded, spans
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax.classifier.training import Training, class_shares, first_of_classes, stratified_folds
from bmmjax.mixtures.row_blocks import block_size

_POWER = 8
_FOLDS, _STEPS, _RATE = 3, 32, 0.3
_SPREADS = {"all": 3.0, "column": 1.5, "feature": 1.0}  # of the log-weights' three parts
_QUERIES, _REFERENCES, _LEARNING_ROWS = 256, 1024, 4096
_MOST_ROWS = 16384
_TILE = 256
_FLOOR = 1e-4


class Ramps(NamedTuple):
    """One entry a feature. Padding has a `height` of 0."""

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


def _table(ranks: NDArray, n_rows: int) -> NDArray:
    """Padded, so that tables of about one shape share their programs."""
    return padded(ranks, n_rows, bucket(ranks.shape[1], 32))


def _closeness(query: _Features, reference: _Features, weights: Array, incomplete: bool) -> Array:
    """(queries, references). What a query misses is left out of the distance."""
    values, own = query.values * weights, (query.values**2 @ weights)[:, None]
    other = (query.present * weights) @ reference.squares.T if incomplete else reference.squares @ weights
    return lax.integer_pow(1 / (1 + own + other - 2 * values @ reference.values.T), _POWER)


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
        own = jnp.where(y[asked, None] == y[batch], closeness, 0).sum(1) / (closeness.sum(1) + 1e-100)
        fit = jnp.log(own + 1 / n_rows).mean(where=asked >= 0) * n_rows
        return sum(jnp.sum((parts[name] / spread) ** 2) for name, spread in _SPREADS.items()) / 2 - fit

    optimiser = optax.adam(lambda step: _RATE * jnp.minimum(1, 2.5 * (1 - step / _STEPS)), b1=0.7, b2=0.95)

    def step(carry: tuple[dict[str, Array], optax.OptState], batch: Array) -> tuple[tuple, None]:
        updates, state = optimiser.update(jax.grad(loss)(carry[0], batch), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    start = {"all": jnp.zeros(()), "column": jnp.zeros(len(column)), "feature": jnp.zeros(len(column))}
    return log_weights(lax.scan(step, (start, optimiser.init(start)), batches)[0][0])


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE_OPTIONS)
def _class_sums(
    ramps: Ramps, weights: Array, ranks: Array, own: Array, tiles: Array, members: Array, n_tiles: int
) -> Array:
    query = stage(_features, ramps, ranks)

    def total(incomplete: bool) -> Array:
        def add(tile: Array, sums: Array) -> Array:
            closeness = _closeness(query, _features(ramps, tiles[tile]), weights, incomplete)
            is_other = own[:, None] != tile * _TILE + jnp.arange(_TILE)
            return sums + stage(lambda x: jnp.where(is_other, x, 0), closeness) @ members[tile]

        return lax.fori_loop(0, n_tiles, add, jnp.zeros((len(ranks), members.shape[2])))

    return lax.cond(jnp.isnan(ranks).any(), lambda: total(True), lambda: total(False))


class LocalMixture(NamedTuple):
    ramps: Ramps
    log_weights: NDArray
    ranks: NDArray  # of the rows that have a component
    classes: NDArray
    class_sizes: NDArray  # among all training rows

    def _sums(self, ranks: NDArray, own: NDArray, members: NDArray) -> NDArray:
        """Each row's closeness to every component but its `own`, times `members`."""
        sums, size = np.zeros((len(ranks), members.shape[1])), bucket(len(members), 4 * _TILE)
        tables = _table(self.ranks, size), padded(members, size, bucket(members.shape[1], 8))
        tiles = jax.device_put([table.reshape(-1, _TILE, table.shape[1]) for table in tables])
        order = np.argsort(np.isnan(ranks).any(axis=1), kind="stable")  # complete rows cost half as much
        at_once = block_size(len(ranks))
        for rows in (order[span] for span in spans(len(ranks), at_once)):
            query = _table(ranks[rows], at_once), padded(own[rows], at_once)
            result = _class_sums(
                self.ramps, np.exp(self.log_weights), *query, *tiles, -(-len(members) // _TILE)
            )
            sums[rows] = np.asarray(result)[: len(rows), : sums.shape[1]]
        return sums

    def log_posteriors(self, ranks: NDArray, row_weights: NDArray, own: NDArray | None = None) -> NDArray:
        """(draws, rows, classes), for `row_weights` of (draws, components)."""
        shares = class_shares(self.class_sizes)
        is_member = self.classes[:, None] == np.arange(len(self.class_sizes))
        members = row_weights.T[..., None] * (is_member * shares / is_member.sum(axis=0))[:, None]
        own = np.full(len(ranks), -1) if own is None else own
        sums = self._sums(ranks, own, members.reshape(len(members), -1))
        sums = sums.reshape(len(ranks), len(row_weights), -1).swapaxes(0, 1) + 1e-200
        return np.log((1 - _FLOOR) * sums / sums.sum(axis=-1, keepdims=True) + _FLOOR * shares)


def _make_ramps(training: Training, ranks: NDArray, size: int) -> Ramps:
    n_ramps = int(np.clip(192 // max(training.n_numeric, 1), 4, 12))
    counts = [n_ramps] * training.n_numeric + list(training.levels)
    column, step = np.repeat(np.arange(len(counts)), counts), np.concatenate(list(map(np.arange, counts)))
    slope = n_ramps * (column < training.n_numeric)
    height = np.where(slope > 0, np.sqrt(3 / n_ramps), np.sqrt(0.5))
    ramps = Ramps(column, slope, step, height, 0 * height, 0 * height)
    ramps = jax.tree.map(lambda field: padded(field, -(-len(column) // 32) * 32), ramps)
    return jax.tree.map(np.array, _with_moments(ramps, _table(ranks[:size], size), min(size, len(ranks))))


def _component_rows(y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    """At most about `most` rows. Only the large classes lose some."""
    sizes = np.bincount(y)
    ascending = np.sort(sizes)
    caps = (most - np.cumsum(ascending) + ascending) // np.arange(len(sizes), 0, -1)
    return first_of_classes(y, np.full(len(sizes), max(caps.max(), 1)), generator)


def _learn_log_weights(
    ramps: Ramps, ranks: NDArray, y: NDArray, size: int, incomplete: bool, generator: np.random.Generator
) -> NDArray:
    """From some rows, of which there are at most `size`."""
    batch, offset = min(size, _REFERENCES), np.log(30 / _POWER / np.sqrt(ranks.shape[1]))
    batches = np.array([padded(generator.permutation(len(y))[:batch] + 1, batch) - 1 for _ in range(_STEPS)])
    arguments = _table(ranks, size), padded(y, size), batches, np.float64(len(y)), offset
    return np.array(_learn(ramps, *arguments, incomplete))


def fit_local_mixture(
    training: Training, ranks: NDArray, generator: np.random.Generator
) -> tuple[LocalMixture, NDArray]:
    """The mixture, and the scored rows' log-probabilities under weights that were learned without them."""
    y, incomplete = training.y, bool(np.isnan(ranks).any())
    size = min(bucket(len(y) - len(y) // _FOLDS, 128), _LEARNING_ROWS)
    ramps = _make_ramps(training, ranks[generator.permutation(len(y))[:size]], size)
    kept = _component_rows(y, _MOST_ROWS, generator)
    mixture = LocalMixture(ramps, np.empty(0), ranks[kept], y[kept], training.class_sizes)

    own = np.full(len(y), -1)
    own[kept] = np.arange(len(kept))
    folds, fitted = stratified_folds(y, _FOLDS, generator), []
    left_out = np.empty((len(training.scored), len(mixture.class_sizes)))
    for fold in range(_FOLDS):
        rows, is_held = (
            generator.permutation(np.flatnonzero(folds != fold))[:size],
            folds[training.scored] == fold,
        )
        fitted.append(_learn_log_weights(ramps, ranks[rows], y[rows], size, incomplete, generator))
        held = training.scored[is_held]
        if len(held):
            left_out[is_held] = mixture._replace(log_weights=fitted[-1]).log_posteriors(
                ranks[held], np.ones((1, len(kept))), own[held]
            )[0]
    return mixture._replace(log_weights=np.mean(fitted, axis=0)), left_out
