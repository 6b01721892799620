"""The blocked Gibbs sampler of a panel. It chains the mixtures' steps, with one layer per time.

Its state is the mixtures' `State` with an axis of times: the second of labels and imputed values, and the
first of atoms, weights and the prior's state. The kernel's hyperparameters are shared by all times.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import select
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.triangular import SMALL_STACK
from bmmjax._runtime.devices import current_device
from bmmjax.dynamic import paths
from bmmjax.dynamic.links import NO_LABEL, Linked
from bmmjax.dynamic.panel import Panel
from bmmjax.dynamic.prior import Telescopic
from bmmjax.dynamic.random_map import random_map
from bmmjax.mixtures import warm_up
from bmmjax.mixtures.gibbs import Parameters, Sampler, State, first_state
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.partition import Partition, count_rows, sum_by_component
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.split_merge import split_merge

_HELD_SWEEPS = 40
_PATH_WORK = 100  # the multiplications that the path spends on a visit, for each component
_VISITS_AT_ONCE, _ACCELERATOR_VISITS = 4096, 2**20


def _at(panel: Panel, time: Any, valid: Any, group: Any) -> Rows:
    return Rows(
        panel.values[:, time], panel.observed[:, time], group, valid, panel.rounding_variance, panel.position
    )


def _count(labels: Array, groups: Array, valid: Array, n_groups: int, k: int) -> Array:
    """(times, groups, K)."""
    n_times = labels.shape[1]
    groups_by_time = jnp.arange(n_times)[:, None] * n_groups + groups
    return count_rows(groups_by_time, valid, labels, n_times * n_groups, k).reshape(n_times, n_groups, k)


def _occupancy(panel: Panel, labels: Array, k: int) -> Partition:
    """The labels, and how many of the visits that took place have each. Statistics are not kept."""
    return Partition(labels, None, _count(labels, jnp.zeros_like(labels), panel.present, 1, k))


def _groups(prior: Telescopic, labels: Array) -> Array:
    """The labels of the time before, or 0."""
    return jnp.zeros_like(labels) if prior.independent else jnp.pad(labels[:, :-1], ((0, 0), (1, 0), (0, 0)))


def _times_at_once(panel: Panel, multiplications: int = 1) -> int:
    """On a CPU, batched LAPACK calls must stay small; see `_numerics.triangular`."""
    if current_device().platform == "cpu":
        return min(_VISITS_AT_ONCE // panel.valid.size, SMALL_STACK // multiplications)
    return _ACCELERATOR_VISITS // panel.valid.size


def _split_merge(
    stream: RandomStream,
    sampler: Sampler,
    hyper: Arrays,
    prior_state: Arrays,
    panel: Panel,
    labels: Array,
    turn: Array,
) -> tuple[Arrays, Array]:
    """The move at every other time. Those do not touch each other, so they go side by side."""
    kernel, prior, k = sampler.kernel, sampler.prior, sampler.n_components
    n_times, before = labels.shape[1], _groups(prior, labels)
    after = jnp.where(panel.followed, labels, NO_LABEL)[:, 1:]
    after = jnp.pad(after, ((0, 0), (0, 1), (0, 0)), constant_values=NO_LABEL)
    links = jnp.stack([panel.present, before, after], 2).astype(float)
    linked = panel._replace(values=jnp.concatenate([panel.values, links], 2))
    log_mass = jnp.log(prior_state["group_concentration"])[:, None] + prior_state["shared_log_weights"]

    def move(stream: RandomStream, time: Array) -> tuple[Array, Array]:
        view = Linked(kernel, 0 if prior.independent else k, log_mass[(time + 1) % n_times])
        rows, state = _at(linked, time, panel.followed[:, time], before[:, time]), _layer(prior_state, time)
        state, partition = split_merge(
            stream, view, prior.layer(k), hyper, state, rows, labels[:, time], turn // 2, k, jnp.array(True)
        )
        return state["shared_log_weights"], partition.labels

    times = jnp.arange(0, n_times, 2) + turn % 2
    most = _times_at_once(panel, 2 * k * kernel.width**3)
    shared, moved = random_map(stream, move, (jnp.minimum(times, n_times - 1),), most)
    shared = prior_state["shared_log_weights"].at[times].set(shared, mode="drop")
    labels = labels.at[:, times].set(jnp.swapaxes(moved, 0, 1), mode="drop")
    return prior_state | {"shared_log_weights": shared}, labels


def _layer(layers: Arrays, time: Array) -> Arrays:
    return {name: value[time] for name, value in layers.items()}


def _draw_parameters(
    stream: RandomStream,
    sampler: Sampler,
    hyper: Arrays,
    every_atom: Arrays,
    prior_state: Arrays,
    panel: Panel,
    labels: Array,
) -> Parameters:
    """`every_atom` has the atoms of all times along one axis."""
    kernel, prior, k = sampler.kernel, sampler.prior, sampler.n_components
    layer, capacity = prior.layer(k), panel.valid.size

    def sums(values: Callable[[Block, Array], Array]) -> Array:
        def at_time(time: Array) -> Array:
            rows = _at(panel, time, panel.present[:, time], 0)
            return sum_by_component(rows, labels[:, time], k, lambda block, z: values(block, time * k + z))

        return lax.collapse(lax.map(at_time, jnp.arange(labels.shape[1])), 0, 2)

    counts = _count(labels, _groups(prior, labels), panel.followed, layer.n_groups, k)
    seat = functools.partial(layer.tables, capacity=capacity)
    tables = random_map(stream, seat, (prior_state, counts), _times_at_once(panel))
    prior_state, log_weights = layer.given_tables(stream, prior_state, counts, tables)
    every_atom = kernel.update_atoms(stream, hyper, every_atom, sums)
    atoms = jax.tree.map(lambda x: x.reshape(-1, k, *x.shape[1:]), every_atom)
    return Parameters(hyper, atoms, prior_state, log_weights)


def draw_labels(
    stream: RandomStream, kernel: Kernel, parameters: Parameters, panel: Panel, labels: Array
) -> tuple[Array, Array]:
    """Every subject's whole path, and the log-likelihood with the paths summed out."""
    uniform = shards.for_rows(stream).uniform(labels.shape)

    def draw(index: Array) -> tuple[Array, Array]:
        def score(time: Array) -> Array:
            atoms, old = _layer(parameters.atoms, time), labels[index, time]
            scores = kernel.label_scores(atoms, panel.block((index, time)), old)
            return jnp.where(panel.present[index, time], scores, 0)

        n_times, size = labels.shape[1:]
        filtered, log_likelihoods = paths.forward(parameters.log_weights, score, jnp.arange(n_times), size)
        return paths.draw_paths(uniform[index], parameters.log_weights, filtered), log_likelihoods.sum()

    new, log_likelihoods = lax.map(draw, jnp.arange(len(labels)))
    return new, shards.total(log_likelihoods.sum())


def impute(
    stream: RandomStream, kernel: Kernel, atoms: Arrays, panel: Panel, old: Array, new: Array
) -> Array:
    """The panel's values once its labels have gone from `old` to `new`."""

    def of_block(stream: RandomStream, index: Array, time: Array) -> Array:
        block: Block = panel.block((index, time))
        values = kernel.impute(stream, _layer(atoms, time), block, old[index, time], new[index, time])
        return jnp.where(panel.present[index, time], values, block.values)

    indices = tuple(jnp.indices(new.shape[:2]).reshape(2, -1))
    return random_map(shards.for_rows(stream), of_block, indices, 1).reshape(panel.values.shape)


@dataclasses.dataclass(frozen=True)
class PanelSampler(Sampler):
    """The sampler of `telescopic_model`. Its prior is `Telescopic`, and its rows are a `Panel`."""

    @property
    def work_per_label(self) -> int:
        return super().work_per_label + _PATH_WORK * self.n_components

    def initial_labels(self, generator: np.random.Generator, panel: Panel, n_clusters: int) -> NDArray:
        """Each time by itself, as for a mixture. Missed visits get labels at random."""
        times = (_at(panel, t, panel.present[:, t], 0) for t in range(panel.present.shape[1]))
        labels = np.stack([warm_up.initial_labels(generator, rows, n_clusters) for rows in times], 1)
        return np.where(panel.present, labels, generator.integers(n_clusters, size=labels.shape))

    def init(self, key: Array, labels: Array, panel: Panel) -> State:
        """A state whose first sweep starts from `labels`, given as (blocks, times, subjects)."""
        kernel, k = self.kernel, self.n_components
        (hyper, atoms), layer = kernel.initial_parameters(k), self.prior.layer(k)
        one_time = atoms, layer.initial_state(k), jnp.zeros((layer.n_groups, k))
        layers = jax.tree.map(lambda x: jnp.repeat(x[None], labels.shape[1], 0), one_time)
        imputed = kernel.with_latent(panel.values) if kernel.has_latent else None
        return first_state(key, Parameters(hyper, *layers), _occupancy(panel, labels, k), imputed)

    def sweep(self, state: State, panel: Panel, n_tuning: Array | int) -> State:
        """One sweep. Before sweep number `n_tuning` it also takes steps that only warm-up may take."""
        kernel, k = self.kernel, self.n_components
        key, stream_key = jax.random.split(state.key)
        stream, labels = RandomStream(stream_key), state.partition.labels
        hyper, atoms, prior_state, _ = state.parameters

        held = jnp.minimum(_HELD_SWEEPS, n_tuning)
        if kernel.has_latent:
            blocks = panel._replace(values=state.imputed).block(slice(None))
            hyper, values = kernel.update_latent(stream, hyper, blocks, panel.present)
            # Heavy tails from the start would explain a small, far cluster away before a split could find it.
            panel = panel._replace(values=jnp.where(2 * state.sweeps >= held, values, state.imputed))
        every_atom = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), atoms)
        counted = (state.partition.counts.ravel() > 0) | (not kernel.is_conjugate)
        hyper = kernel.update_hyper(stream, hyper, every_atom, counted)
        # All times start as one wide cluster. Hyperparameters that learned this would forbid narrower ones.
        is_free = (state.sweeps > 0) & (state.sweeps >= held)
        hyper = select(is_free, hyper, state.parameters.hyper)

        if self.split_merge and kernel.is_conjugate and k > 1:
            prior_state, labels = _split_merge(stream, self, hyper, prior_state, panel, labels, state.sweeps)
        parameters = _draw_parameters(stream, self, hyper, every_atom, prior_state, panel, labels)
        new, log_likelihood = draw_labels(stream, kernel, parameters, panel, labels)
        imputed = impute(stream, kernel, parameters.atoms, panel, labels, new) if kernel.has_latent else None
        return State(key, state.sweeps + 1, parameters, _occupancy(panel, new, k), imputed, log_likelihood)
