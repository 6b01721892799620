"""A Dirichlet-process mixture for each class: the run of its chain, and its predictive densities."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.shapes import block_size, bucket
from bmmjax._runtime.devices import current_device
from bmmjax.mixtures.chains import Chains
from bmmjax.mixtures.classes import ClassSampler
from bmmjax.mixtures.components import Components
from bmmjax.mixtures.kernels.base import Arrays, ConjugateKernel
from bmmjax.mixtures.predictive import NewRows, mixture_densities
from bmmjax.mixtures.rows import make_class_rows
from bmmjax.mixtures.sharding import ShardedRows

_ROWS_PER_DRAW = 32
_ROWS_PER_CLUSTER = 10  # at the start
_HELD_SWEEPS = 3


class Schedule(NamedTuple):
    n_sweeps: int  # of which the first half is warm-up
    n_draws: int
    one_cluster: bool = False  # every row stays in the first component of its class


@functools.partial(jax.jit, static_argnames="kernel")
def _draw_parameters(
    key: Array, statistics: Array, hyper: Arrays, mass: Array, kernel: ConjugateKernel
) -> Any:
    stream = RandomStream(key)
    return kernel.draw_atoms(stream, statistics.reshape(mass.size, -1), hyper), stream.log_dirichlet(mass)


@functools.partial(jax.jit, static_argnames="kernel")
def _simulate(key: Array, atoms: Arrays, log_weights: Array, kernel: ConjugateKernel) -> Array:
    label_key, row_key = jax.random.split(key)
    labels = jax.random.categorical(label_key, log_weights[0], shape=(_ROWS_PER_DRAW,))
    return kernel.simulate(row_key, {name: x[labels] for name, x in atoms.items()}, None)


def _ungrouped(x: NDArray) -> NewRows:
    return NewRows(x, np.zeros(len(x), int))


class ClassMixtures(NamedTuple):
    """Draws of the partition, with the atoms and the weights integrated out. Draws are the first axis."""

    kernel: ConjugateKernel
    statistics: NDArray  # (draws, classes, components, statistics)
    hyper: dict[str, NDArray]
    mass: NDArray  # (draws, classes, components): the rows of each, plus its share of the concentration

    def of_class(self, position: int) -> "ClassMixtures":
        chosen = slice(position, position + 1)
        return self._replace(statistics=self.statistics[:, chosen], mass=self.mass[:, chosen])

    def draw(self, number: int) -> tuple[NDArray, dict[str, NDArray], NDArray]:
        number %= len(self.mass)
        return self.statistics[number], {k: x[number] for k, x in self.hyper.items()}, self.mass[number]

    def _redrawn(self, generator: np.random.Generator, count: int) -> Iterator[tuple[Arrays, Array]]:
        for number, seed in enumerate(generator.integers(2**62, size=count)):
            yield _draw_parameters(jax.random.key(seed), *self.draw(number), self.kernel)

    def log_densities(self, x: NDArray, holders: NDArray | None = None) -> NDArray:
        """(rows, classes). Training rows are left out if `holders` gives their component in each draw."""
        n_draws, n_classes, each = self.mass.shape
        holders = np.full((n_draws, len(x)), -1) if holders is None else holders
        batches = [
            Components({}, statistics.reshape(mass.size, -1), hyper, np.log(mass).reshape(-1, 1))
            for statistics, hyper, mass in map(self.draw, range(n_draws))
        ]
        # Each call factors every component's matrix, which takes as long as several hundred rows.
        size = block_size(len(x))
        size *= 4 if n_classes * each >= 200 and len(x) > 2 * size else 1
        logs = mixture_densities(self.kernel, batches, each, _ungrouped(x), holders=holders, size=size)
        is_held = holders[0] // each == np.arange(n_classes)[:, None]
        by_draw = logs.reshape(n_draws, n_classes, -1) - np.log(
            self.mass.sum(axis=2, keepdims=True) - is_held
        )
        # The draws were made with a training row in its class, which the harmonic mean undoes.
        sign = np.where(is_held, -1, 1)
        return (sign * (logsumexp(sign * by_draw, axis=0) - np.log(n_draws))).T

    def drawn_log_densities(self, x: NDArray, count: int, seed: int) -> NDArray:
        """(count, rows, classes), each under atoms and weights from the posterior."""
        new, each, size = _ungrouped(x), self.mass.shape[2], bucket(len(x), 32)
        drawn = (
            Components(atoms, None, {}, np.reshape(log_weights, (-1, 1)))
            for atoms, log_weights in self._redrawn(np.random.default_rng(seed), count)
        )
        return np.array([mixture_densities(self.kernel, [one], each, new, size=size).T for one in drawn])

    def simulate(self, position: int, n_rows: int, generator: np.random.Generator) -> NDArray:
        """Rows of one class. The atoms and weights are drawn again every few rows."""
        drawn = self.of_class(position)._redrawn(generator, -(-n_rows // _ROWS_PER_DRAW))
        blocks = [_simulate(jax.random.key(generator.integers(2**62)), *one, self.kernel) for one in drawn]
        return generator.permutation(np.concatenate(jax.device_get(blocks)))[:n_rows]


def _initial_labels(x: NDArray, y: NDArray, most: int, generator: np.random.Generator) -> NDArray:
    """Each row's nearest of many random rows of its class, since Gibbs steps rarely open a cluster."""
    labels = np.zeros(len(x), int)
    for members in np.split(np.argsort(y, kind="stable"), np.cumsum(np.bincount(y))[:-1]):
        points = x[members]
        centres = generator.permutation(points)[: np.clip(len(members) // _ROWS_PER_CLUSTER, 1, most)]
        labels[members] = np.argmax(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
    return labels


def fit_class_mixtures(
    x: NDArray,
    y: NDArray,
    rounding_variance: ArrayLike,
    positions: NDArray,
    sampler: ClassSampler,
    schedule: Schedule,
    generator: np.random.Generator,
    tick: Callable[[int], None],
) -> tuple[ClassMixtures, NDArray]:
    """The mixtures, and each row's component in each draw. Rows start near others by their `positions`."""
    rows, size = make_class_rows(x, y, rounding_variance), sampler.n_components
    labels = np.zeros(rows.valid.shape, int)
    if not schedule.one_cluster:
        labels.flat[rows.position] = _initial_labels(positions, y, size, generator)
    held_sweeps = schedule.n_sweeps if schedule.one_cluster else _HELD_SWEEPS
    chain = Chains(ShardedRows(rows, [current_device()]), generator, held_sweeps, tick)
    chain.start(sampler, [labels])

    def draw_at(sweep: int) -> tuple[Any, ...]:
        chain.advance_to(sweep)
        ((parameters, statistics, counts, labels, *_),) = chain.draws()
        mass = counts + parameters.prior_state["concentration"] / size
        return statistics.reshape(*counts.shape, -1), parameters.hyper, mass, labels + size * y

    stops = np.unique(
        np.linspace(schedule.n_sweeps, schedule.n_sweeps // 2, schedule.n_draws, False).astype(int)
    )
    *draws, holders = jax.tree.map(lambda *parts: np.stack(parts), *map(draw_at, stops))
    return ClassMixtures(sampler.kernel, *draws), holders
