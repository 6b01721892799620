"""The blocked Gibbs sampler: pure steps, and the sweep that composes them."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln
from numpy.typing import NDArray

from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.partition import Partition, regroup, summarise
from bmmjax.mixtures.priors.base import WeightPrior
from bmmjax.mixtures.rows import Rows, spaced_rows
from bmmjax.mixtures.split_merge import split_merge
from bmmjax.numerics import shards
from bmmjax.numerics.arrays import AnyArray, select
from bmmjax.numerics.noise import Noise, categorical
from bmmjax.numerics.runtime import SHORT_LOOP_OPTIONS

Result = TypeVar("Result")
Share = Callable[[NDArray], NDArray]
"""Joins rows to those that other processes hold."""

_HELD_SWEEPS, _LAST_STEADY_MERGE, _MERGE_EVERY = 10, 30, 10


class Sampler(NamedTuple):
    """What is compiled in."""

    kernel: Kernel
    prior: WeightPrior
    n_components: int
    split_merge: bool = True


class Parameters(NamedTuple):
    hyper: Arrays
    atoms: Arrays
    prior_state: Arrays
    log_weights: AnyArray  # (groups, K)


class State(NamedTuple):
    key: AnyArray
    sweeps: AnyArray
    parameters: Parameters
    partition: Partition
    imputed: AnyArray  # the rows' values, if the kernel imputes
    log_likelihood: AnyArray  # of the parameters that the last sweep began with, labels summed out


def initial_parameters(sampler: Sampler) -> Parameters:
    kernel, prior, k, _ = sampler
    hyper = kernel.initial_hyper()
    atoms = kernel.plug_in(jnp.zeros((k, kernel.n_features)), hyper)
    return Parameters(hyper, atoms, prior.initial_state(k), jnp.zeros((prior.n_groups, k)))


@functools.partial(jax.jit, static_argnames="sampler")
def init(key: Array, labels: Array, rows: Rows, sampler: Sampler) -> State:
    """A state whose first sweep starts from `labels`, given in the layout of `rows`."""
    parameters = initial_parameters(sampler)
    statistics = jnp.zeros((sampler.n_components, sampler.kernel.n_features))
    partition = Partition(labels.astype(jnp.int32), statistics, parameters.log_weights)
    imputed = sampler.kernel.with_latent(rows.values) if sampler.kernel.imputes else None
    # Types that are not weak are the ones that a sweep returns, so it is compiled only once.
    parameters = jax.tree.map(lambda x: x.astype(x.dtype), parameters)
    return State(key, jnp.zeros((), int), parameters, partition, imputed, jnp.zeros(()))


def _local_spread(points: NDArray) -> NDArray:
    """The inverse of each column's typical density: about 3 for a standard normal, and less for clumps."""
    gap = max(1, round(np.sqrt(len(points)) / 2))
    ordered = np.sort(points, axis=0)
    return np.maximum(np.median(np.roll(ordered, -gap, axis=0) - ordered, axis=0) * len(points) / gap, 0.3)


def initial_labels(
    generator: np.random.Generator, rows: Rows, n_clusters: int, share: Share = np.asarray
) -> NDArray:
    """Each row's nearest of `n_clusters` random rows, each of them probably far from those before it."""
    candidates = share(spaced_rows(rows))
    # Columns with clumps count for more than those of pure noise.
    spread = _local_spread(candidates)
    candidates = candidates / spread
    centres, nearest = np.empty((n_clusters, candidates.shape[1])), np.full(len(candidates), 1e100)
    for centre in centres:
        centre[:] = candidates[np.argmax(nearest**2 / generator.standard_exponential(len(nearest)))]
        nearest = np.minimum(nearest, ((candidates - centre) ** 2).sum(1))
    offsets = (centres**2).sum(1, keepdims=True) / 2
    return np.array([np.argmax((centres / spread) @ x - offsets, axis=0) for x in rows.values])


def by_completeness(kernel: Kernel, rows: Rows, index: Array, step: Callable[[Kernel], Result]) -> Result:
    """A step on one block, by the quicker kernel of complete rows where the block has no gaps."""
    plain = kernel.for_data(np.zeros((1, kernel.width)))
    if plain == kernel or not kernel.imputes or len(rows.valid) == 1:
        return step(kernel)
    is_complete = (rows.observed[index] | ~rows.valid[index]).all()
    return lax.cond(is_complete, lambda: step(plain), lambda: step(kernel))


def draw_labels(
    noise: Noise, kernel: Kernel, parameters: Parameters, rows: Rows, labels: Array
) -> tuple[Array, Array | None, Array]:
    """New labels, new values if the kernel imputes, and the log-likelihood with the labels summed out."""
    noise = shards.for_rows(noise)
    atoms, log_weights, uniform = parameters.atoms, parameters.log_weights, noise.uniform(labels.shape)
    key = noise.key() if kernel.imputes else None

    def draw(index: Array) -> tuple[Array, Array | None, Array]:
        block, old = rows.block(index), labels[index]
        own_weights = log_weights.T if len(log_weights) == 1 else log_weights[rows.group[index]].T
        scores = by_completeness(kernel, rows, index, lambda own: own.label_scores(atoms, block, old))
        new, log_total = categorical(scores + own_weights, uniform[index])
        values = None
        if key is not None:
            values = by_completeness(
                kernel,
                rows,
                index,
                lambda own: own.impute(Noise(jax.random.fold_in(key, index)), atoms, block, old, new),
            )
        return new, values, jnp.where(rows.valid[index], log_total, 0)

    new, values, log_totals = lax.map(draw, jnp.arange(len(labels)))
    return new, values, shards.total(log_totals.sum())


def _merge_duplicates(kernel: Kernel, hyper: Arrays, partition: Partition) -> Partition:
    """Merge clusters that are each other's best match and more probable as one. For warm-up only.

    Split-merge rarely joins two clusters that overlap. It does split what this joins by mistake.
    """
    sizes, labels = partition.counts.sum(0), jnp.arange(len(partition.statistics))

    def score(statistics: Array, size: Array) -> Array:
        return kernel.log_marginal(statistics, hyper) + gammaln(jnp.maximum(size, 1))

    def with_each(k: Array) -> Array:
        statistics = partition.statistics
        return lax.cond(
            sizes[k] > 0, lambda: score(statistics[k] + statistics, sizes[k] + sizes), lambda: alone
        )

    alone = score(partition.statistics, sizes)
    together = lax.map(with_each, labels)
    is_pair = (sizes > 0) & (sizes[:, None] > 0) & (labels != labels[:, None])
    gain = jnp.where(is_pair, together - alone - alone[:, None], -jnp.inf)
    best = gain.argmax(1)
    merges = (best[best] == labels) & (gain.max(1) > 0)
    return regroup(partition, jnp.where(merges, jnp.minimum(best, labels), labels), len(labels))


def sweep(state: State, rows: Rows, tuning: Array | int, sampler: Sampler) -> State:
    """One sweep. Before sweep number `tuning` it also takes steps that only warm-up may take."""
    kernel, prior, k, _ = sampler
    key, noise_key = jax.random.split(state.key)
    noise, old, labels = Noise(noise_key), state.parameters, state.partition.labels
    rows = rows._replace(values=state.imputed) if kernel.imputes else rows

    # A chain starts from labels, with no atoms. It holds them until the hyperparameters have found their
    # scale, since vague ones would blur small clusters into each other for good.
    has_atoms = state.sweeps > 0
    is_free = has_atoms & (state.sweeps >= jnp.minimum(_HELD_SWEEPS, tuning))
    new_labels, imputed, log_likelihood = draw_labels(noise, kernel, old, rows, labels)
    labels, imputed = select(is_free, (new_labels, imputed), (labels, state.imputed))
    hyper = old.hyper
    if kernel.imputes:
        blocks = rows._replace(values=imputed).block(slice(None))
        hyper, imputed = kernel.update_latent(noise, hyper, blocks, rows.valid)
        rows = rows._replace(values=imputed)
    marks = jnp.zeros(k + 1).at[jnp.where(rows.valid, labels, k)].set(1, mode="promise_in_bounds")
    occupied = shards.total(marks[:k]) > 0
    hyper = select(has_atoms, kernel.update_hyper(noise, hyper, old.atoms, occupied), hyper)

    if sampler.split_merge and k > 1:
        prior_state, partition = split_merge(
            noise, kernel, prior, hyper, old.prior_state, rows, labels, state.sweeps, k, is_free
        )
        is_due = (state.sweeps <= _LAST_STEADY_MERGE) | (state.sweeps % _MERGE_EVERY == 0)
        is_due &= is_free & (state.sweeps < tuning)
        partition = lax.cond(
            is_due, functools.partial(_merge_duplicates, kernel, hyper), lambda same: same, partition
        )
    else:
        prior_state, partition = old.prior_state, summarise(kernel, rows, labels, prior.n_groups, k)
    partition = regroup(partition, prior.reorder(noise, prior_state, partition.counts), k)

    prior_state, log_weights = prior.update(noise, prior_state, partition.counts, labels.size)
    parameters = Parameters(hyper, kernel.draw(noise, partition.statistics, hyper), prior_state, log_weights)
    return State(key, state.sweeps + 1, parameters, partition, imputed, log_likelihood)


@functools.partial(jax.jit, static_argnames="sampler", compiler_options=SHORT_LOOP_OPTIONS)
def advance(state: State, rows: Rows, n_sweeps: int, tuning: int, sampler: Sampler) -> State:
    return lax.fori_loop(0, n_sweeps, lambda _, current: sweep(current, rows, tuning, sampler), state)
