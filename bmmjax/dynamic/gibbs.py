"""The blocked Gibbs sampler of a panel. It chains the mixtures' steps, one layer a time.

Its state is the mixtures' `State` with an axis of times: the second of labels and imputed values, and the
first of atoms, weights and the prior's state. The kernel's hyperparameters are shared by all times.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import select
from bmmjax._numerics.noise import Noise
from bmmjax._numerics.triangular import SMALL_STACK
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import current_device
from bmmjax.dynamic import paths
from bmmjax.dynamic.lanes import map_lanes
from bmmjax.dynamic.links import NO_LABEL, Linked
from bmmjax.dynamic.panel import Panel
from bmmjax.dynamic.prior import Telescopic
from bmmjax.mixtures import gibbs as one_time
from bmmjax.mixtures import warm_up
from bmmjax.mixtures.gibbs import Parameters, State
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.partition import Partition, count_rows, summarise
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.split_merge import split_merge

_HELD_SWEEPS = 40
_VISITS_AT_ONCE, _ACCELERATOR_VISITS = 4096, 2**20


class Sampler(NamedTuple):
    """What is compiled in."""

    kernel: Kernel
    prior: Telescopic
    n_components: int
    split_merge: bool = True


@functools.partial(jax.jit, static_argnames="sampler")
def init(key: Array, labels: Array, panel: Panel, sampler: Sampler) -> State:
    """A state whose first sweep starts from `labels`, given as (blocks, times, subjects)."""
    kernel, prior, k, _ = sampler
    hyper, *layer = one_time.initial_parameters(one_time.Sampler(kernel, prior.layer(k), k))
    layers = jax.tree.map(lambda x: jnp.repeat(x[None], labels.shape[1], 0), layer)
    parameters = jax.tree.map(lambda x: x.astype(x.dtype), Parameters(hyper, *layers))
    imputed = kernel.with_latent(panel.values) if kernel.imputes else None
    partition = _occupancy(panel, labels.astype(jnp.int32), k)
    return State(key, jnp.zeros((), int), parameters, partition, imputed, jnp.zeros(()))


def initial_labels(
    generator: np.random.Generator, panel: Panel, n_clusters: int, share: warm_up.Share
) -> NDArray:
    """Each time by itself, as for a mixture. Missed visits get labels at random."""
    labels = [
        warm_up.initial_labels(generator, _at(panel, t, panel.present[:, t], 0), n_clusters, share)
        for t in range(panel.present.shape[1])
    ]
    return np.where(
        panel.present, np.stack(labels, 1), generator.integers(n_clusters, size=panel.present.shape)
    )


def _at(panel: Panel, time: Any, valid: Any, group: Any) -> Rows:
    return Rows(panel.values[:, time], panel.observed[:, time], group, valid, panel.variance, panel.place)


def _count(labels: Array, groups: Array, valid: Array, n_groups: int, k: int) -> Array:
    """(times, groups, K)."""
    n_times = labels.shape[1]
    rows = Rows(None, None, jnp.arange(n_times)[:, None] * n_groups + groups, valid, None, None)
    return count_rows(rows, labels, n_times * n_groups, k).reshape(n_times, n_groups, k)


def _occupancy(panel: Panel, labels: Array, k: int) -> Partition:
    """The labels, and how many of the visits that took place have each. Statistics are not kept."""
    return Partition(labels, None, _count(labels, jnp.zeros_like(labels), panel.present, 1, k))  # type: ignore[arg-type]


def _groups(prior: Telescopic, labels: Array) -> Array:
    """The labels of the time before, or 0."""
    return jnp.zeros_like(labels) if prior.independent else jnp.pad(labels[:, :-1], ((0, 0), (1, 0), (0, 0)))


def _times_at_once(panel: Panel, multiplications: int = 1) -> int:
    """On a CPU, batched LAPACK calls must stay small; see `numerics.triangular`."""
    if current_device().platform == "cpu":
        return min(_VISITS_AT_ONCE // panel.valid.size, SMALL_STACK // multiplications)
    return _ACCELERATOR_VISITS // panel.valid.size


def _split_merge(
    noise: Noise,
    sampler: Sampler,
    hyper: Arrays,
    prior_state: Arrays,
    panel: Panel,
    labels: Array,
    turn: Array,
) -> tuple[Arrays, Array]:
    """The move at every other time. Those do not touch each other, so they go side by side."""
    kernel, prior, k, _ = sampler
    n_times, before = labels.shape[1], _groups(prior, labels)
    after = jnp.where(panel.followed, labels, NO_LABEL)[:, 1:]
    after = jnp.pad(after, ((0, 0), (0, 1), (0, 0)), constant_values=NO_LABEL)
    links = jnp.stack([panel.present, before, after], 2).astype(float)
    linked = panel._replace(values=jnp.concatenate([panel.values, links], 2))
    log_mass = jnp.log(prior_state["group_concentration"])[:, None] + prior_state["shared_log_weights"]

    def move(noise: Noise, time: Array) -> tuple[Array, Array]:
        view = Linked(kernel, 0 if prior.independent else k, log_mass[(time + 1) % n_times])
        rows, own = _at(linked, time, panel.followed[:, time], before[:, time]), _layer(prior_state, time)
        own, partition = split_merge(
            noise, view, prior.layer(k), hyper, own, rows, labels[:, time], turn // 2, k, jnp.array(True)
        )
        return own["shared_log_weights"], partition.labels

    times = jnp.arange(0, n_times, 2) + turn % 2
    most = _times_at_once(panel, 2 * k * kernel.width**3)
    shared, moved = map_lanes(noise, move, (jnp.minimum(times, n_times - 1),), most)
    shared = prior_state["shared_log_weights"].at[times].set(shared, mode="drop")
    labels = labels.at[:, times].set(jnp.swapaxes(moved, 0, 1), mode="drop")
    return prior_state | {"shared_log_weights": shared}, labels


def _layer(layers: Arrays, time: Array) -> Arrays:
    return {name: value[time] for name, value in layers.items()}


def _draw_parameters(
    noise: Noise, sampler: Sampler, hyper: Arrays, prior_state: Arrays, panel: Panel, labels: Array
) -> Parameters:
    kernel, prior, k, _ = sampler
    layer, capacity = prior.layer(k), panel.valid.size

    def statistics(time: Array) -> Array:
        rows = _at(panel, time, panel.present[:, time], 0)
        return summarise(kernel, rows, labels[:, time], 1, k).statistics

    counts = _count(labels, _groups(prior, labels), panel.followed, layer.n_groups, k)
    seat = functools.partial(layer.tables, capacity=capacity)
    tables = map_lanes(noise, seat, (prior_state, counts), _times_at_once(panel))
    prior_state, log_weights = layer.given_tables(noise, prior_state, counts, tables)
    atoms = kernel.draw(noise, lax.map(statistics, jnp.arange(labels.shape[1])), hyper)
    return Parameters(hyper, atoms, prior_state, log_weights)


def draw_labels(
    noise: Noise, kernel: Kernel, parameters: Parameters, panel: Panel, labels: Array
) -> tuple[Array, Array]:
    """Every subject's whole path, and the log-likelihood with the paths summed out."""
    uniform = shards.for_rows(noise).uniform(labels.shape)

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


def impute(noise: Noise, kernel: Kernel, atoms: Arrays, panel: Panel, old: Array, new: Array) -> Array:
    """The panel's values once its labels have gone from `old` to `new`."""

    def of_block(noise: Noise, index: Array, time: Array) -> Array:
        block: Block = panel.block((index, time))
        values = kernel.impute(noise, _layer(atoms, time), block, old[index, time], new[index, time])
        return jnp.where(panel.present[index, time], values, block.values)

    places = tuple(jnp.indices(new.shape[:2]).reshape(2, -1))
    return map_lanes(shards.for_rows(noise), of_block, places, 1).reshape(panel.values.shape)


def sweep(state: State, panel: Panel, tuning: Array | int, sampler: Sampler) -> State:
    """One sweep. Before sweep number `tuning` it also takes steps that only warm-up may take."""
    kernel, _, k, _ = sampler
    key, noise_key = jax.random.split(state.key)
    noise, labels = Noise(noise_key), state.partition.labels
    hyper, atoms, prior_state, _ = state.parameters

    held = jnp.minimum(_HELD_SWEEPS, tuning)
    if kernel.imputes:
        blocks = panel._replace(values=state.imputed).block(slice(None))
        hyper, values = kernel.update_latent(noise, hyper, blocks, panel.present)
        # Heavy tails from the start would explain a small, far cluster away before a split could find it.
        panel = panel._replace(values=jnp.where(2 * state.sweeps >= held, values, state.imputed))
    every_atom = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), atoms)
    hyper = kernel.update_hyper(noise, hyper, every_atom, state.partition.counts.ravel() > 0)
    # All times start as one wide cluster. Hyperparameters that learned this would forbid narrower ones.
    is_free = (state.sweeps > 0) & (state.sweeps >= held)
    hyper = select(is_free, hyper, state.parameters.hyper)

    if sampler.split_merge and k > 1:
        prior_state, labels = _split_merge(noise, sampler, hyper, prior_state, panel, labels, state.sweeps)
    parameters = _draw_parameters(noise, sampler, hyper, prior_state, panel, labels)
    new, log_likelihood = draw_labels(noise, kernel, parameters, panel, labels)
    imputed = impute(noise, kernel, parameters.atoms, panel, labels, new) if kernel.imputes else None
    return State(key, state.sweeps + 1, parameters, _occupancy(panel, new, k), imputed, log_likelihood)


@functools.partial(jax.jit, static_argnames="sampler", compiler_options=SHORT_LOOP_OPTIONS)
def advance(state: State, panel: Panel, n_sweeps: int, tuning: int, sampler: Sampler) -> State:
    return lax.fori_loop(0, n_sweeps, lambda _, current: sweep(current, panel, tuning, sampler), state)
