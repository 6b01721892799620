"""The blocked Gibbs sampler: pure steps, and the sweep that composes them."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import AnyArray, select
from bmmjax._numerics.noise import Noise, categorical
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.partition import Partition, regroup, summarise
from bmmjax.mixtures.priors.base import WeightPrior
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.split_merge import split_merge
from bmmjax.mixtures.warm_up import merge_duplicates

Result = TypeVar("Result")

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
            is_due, functools.partial(merge_duplicates, kernel, hyper), lambda same: same, partition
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
