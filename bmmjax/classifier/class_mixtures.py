"""A Dirichlet-process mixture for each class: the run of its chain, and its predictive densities."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from bmmjax._numerics.arrays import stage
from bmmjax._numerics.noise import Noise
from bmmjax._numerics.shapes import bucket, padded, pieces, spans
from bmmjax._numerics.special import log
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax.mixtures import classes
from bmmjax.mixtures.chains import WORK_A_CALL
from bmmjax.mixtures.gibbs import Sampler
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.row_blocks import block_size
from bmmjax.mixtures.rows import make_class_rows

_ROWS_A_DRAW = 32
_ROWS_A_CLUSTER = 10  # at the start
_HELD_SWEEPS = 3


class Schedule(NamedTuple):
    n_sweeps: int  # of which the first half is warm-up
    n_draws: int
    one_cluster: bool = False  # every row stays in the first component of its class


def _sum_over_components(terms: Array, n_classes: int) -> Array:
    by_class = stage(lambda x: x, terms.reshape(n_classes, -1, terms.shape[-1]))
    peak = by_class.max(1)
    return (peak + log(jnp.exp(by_class - peak[:, None]).sum(1))).T


@functools.partial(jax.jit, static_argnames="kernel", compiler_options=QUICK_COMPILE_OPTIONS)
def _log_predictive(
    statistics: Array, hyper: Arrays, mass: Array, block: Block, own: Array, kernel: Kernel
) -> Array:
    """(rows, classes). A row is left out of the component `own`, unless that is −1."""
    flat, known = statistics.reshape(mass.size, -1), jnp.maximum(own, 0)
    totals = mass.sum(1, keepdims=True)
    terms = kernel.log_predictive(kernel.predictive(flat, hyper, block), block)
    terms += jnp.log(mass / totals).reshape(-1, 1)
    left_out = lax.cond(
        own.max() < 0, lambda: 0.0 * own, lambda: kernel.log_left_out(flat, hyper, block, known)
    )
    left_out += jnp.log((mass - 1) / totals).ravel()[known]
    terms = jnp.where(jnp.arange(mass.size)[:, None] == own, left_out, terms)
    is_own_class = own[:, None] // mass.shape[1] == jnp.arange(len(mass))
    return _sum_over_components(terms, len(mass)) - jnp.where(is_own_class, jnp.log1p(-1 / totals.T), 0)


@functools.partial(jax.jit, static_argnames="kernel")
def _draw_parameters(key: Array, statistics: Array, hyper: Arrays, mass: Array, kernel: Kernel) -> Any:
    noise = Noise(key)
    return kernel.draw(noise, statistics.reshape(mass.size, -1), hyper), noise.log_dirichlet(mass)


@functools.partial(jax.jit, static_argnames="kernel")
def _log_density(atoms: Arrays, log_weights: Array, block: Block, kernel: Kernel) -> Array:
    terms = kernel.log_density(atoms, block) + log_weights.reshape(-1, 1)
    return _sum_over_components(terms, len(log_weights))


@functools.partial(jax.jit, static_argnames="kernel")
def _simulate(key: Array, atoms: Arrays, log_weights: Array, kernel: Kernel) -> Array:
    label_key, row_key = jax.random.split(key)
    labels = jax.random.categorical(label_key, log_weights[0], shape=(_ROWS_A_DRAW,))
    return kernel.simulate(row_key, {name: x[labels] for name, x in atoms.items()})


def _block(x: NDArray, size: int, kernel: Kernel) -> Block:
    """A model that was fitted to complete rows has a quicker program for them."""
    values = padded(x, size).T
    observed = ~np.isnan(values)
    if observed.all() and kernel == kernel.for_data(x):
        observed = observed[:, :1]
    return jax.device_put(Block._make([np.nan_to_num(values), observed, np.zeros((len(values), 1))]))


class ClassMixtures(NamedTuple):
    """Draws of the partition, with the atoms and the weights integrated out. Draws are the first axis."""

    kernel: Kernel
    statistics: NDArray  # (draws, classes, components, features)
    hyper: dict[str, NDArray]
    mass: NDArray  # (draws, classes, components): the rows of each, plus its share of the concentration

    def of_class(self, position: int) -> "ClassMixtures":
        own = slice(position, position + 1)
        return self._replace(statistics=self.statistics[:, own], mass=self.mass[:, own])

    def draw(self, number: int) -> tuple[NDArray, dict[str, NDArray], NDArray]:
        number %= len(self.mass)
        return self.statistics[number], {k: x[number] for k, x in self.hyper.items()}, self.mass[number]

    def _redrawn(self, generator: np.random.Generator, count: int) -> Iterator[tuple[Arrays, Array]]:
        for number, seed in enumerate(generator.integers(2**62, size=count)):
            yield _draw_parameters(jax.random.key(seed), *self.draw(number), self.kernel)

    def log_densities(self, x: NDArray, own: NDArray | None = None) -> NDArray:
        """(rows, classes). Training rows are left out if `own` gives their component in each draw."""
        own = np.full((len(self.mass), len(x)), -1) if own is None else own
        by_draw = np.empty((*own.shape, self.mass.shape[1]))
        # Each call factors every component's matrix, which takes as long as several hundred rows.
        size = block_size(len(x))
        size *= 4 if self.mass[0].size >= 200 and len(x) > 2 * size else 1
        for rows in spans(len(x), size):
            block = _block(x[rows], size, self.kernel)
            parts = [
                _log_predictive(*self.draw(number), block, padded(labels + 1, size) - 1, self.kernel)
                for number, labels in enumerate(own[:, rows])
            ]
            by_draw[:, rows] = np.array(jax.device_get(parts))[:, : len(x[rows])]
        # The draws were made with a training row in its class, which the harmonic mean undoes.
        sign = np.where(own[0, :, None] // self.mass.shape[2] == np.arange(self.mass.shape[1]), -1, 1)
        return sign * (logsumexp(sign * by_draw, axis=0) - np.log(len(by_draw)))

    def drawn_log_densities(self, x: NDArray, count: int, seed: int) -> NDArray:
        """(count, rows, classes), each under atoms and weights from the posterior."""
        kernel = self.kernel.for_data(x)
        block = _block(x, bucket(len(x), 32), kernel)
        drawn = self._redrawn(np.random.default_rng(seed), count)
        return np.array([_log_density(*parameters, block, kernel) for parameters in drawn])[:, : len(x)]

    def simulate(self, position: int, n_rows: int, generator: np.random.Generator) -> NDArray:
        """Rows of one class. Every few rows have atoms and weights of their own."""
        drawn = self.of_class(position)._redrawn(generator, -(-n_rows // _ROWS_A_DRAW))
        blocks = [_simulate(jax.random.key(generator.integers(2**62)), *own, self.kernel) for own in drawn]
        return generator.permutation(np.concatenate(jax.device_get(blocks)))[:n_rows]


def _initial_labels(x: NDArray, y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    """Each row's nearest of many random rows of its class, since Gibbs steps rarely open a cluster."""
    labels = np.zeros(len(x), int)
    for own in np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1]):
        points = x[own]
        centres = generator.permutation(points)[: np.clip(len(own) // _ROWS_A_CLUSTER, 1, most)]
        labels[own] = np.argmax(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
    return labels


def fit_class_mixtures(
    x: NDArray,
    y: NDArray,
    cell_variance: ArrayLike,
    positions: NDArray,
    sampler: Sampler,
    schedule: Schedule,
    generator: np.random.Generator,
    tick: Callable[[int], None],
) -> tuple[ClassMixtures, NDArray]:
    """The mixtures, and each row's component in each draw. Rows start near others by their `positions`."""
    host_rows, size = make_class_rows(x, y, cell_variance), sampler.n_components
    rows, place, labels = (
        jax.device_put(host_rows),
        host_rows.place[: len(x)],
        np.zeros(host_rows.valid.shape, int),
    )
    if not schedule.one_cluster:
        labels.flat[place] = _initial_labels(positions, y, size, generator)
    state = classes.init(jax.random.key(generator.integers(2**62)), labels, rows, sampler)

    held = schedule.n_sweeps if schedule.one_cluster else _HELD_SWEEPS
    most = WORK_A_CALL / (len(x) * (size + 20) * sampler.kernel.n_features)
    kept = np.unique(
        np.linspace(schedule.n_sweeps, schedule.n_sweeps // 2, schedule.n_draws, False).astype(int)
    )
    draws = []
    for gap in np.diff(kept, prepend=0).tolist():
        for count in pieces(gap, most):
            state = jax.block_until_ready(classes.advance(state, rows, count, held, sampler))
            tick(count)
        parameters = state.parameters
        draws.append(
            jax.device_get((state.partition, parameters.hyper, parameters.prior_state["concentration"]))
        )
    (labels, statistics, counts), hyper, concentration = jax.tree.map(lambda *x: np.stack(x), *draws)
    mass = counts + concentration[:, None, None] / size
    mixtures = ClassMixtures(sampler.kernel, statistics.reshape(*counts.shape, -1), hyper, mass)
    return mixtures, labels.reshape(len(kept), -1)[:, place] + size * y
