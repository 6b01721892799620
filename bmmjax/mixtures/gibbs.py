"""The blocked Gibbs sampler of a mixture: its state, its steps, and the sweep that composes them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import AnyArray, select
from bmmjax._numerics.random_stream import RandomStream, categorical
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.mixtures import warm_up
from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.partition import Partition, regroup, sum_by_component, summarise
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.split_merge import split_merge

Result = TypeVar("Result")

_HELD_SWEEPS, _LAST_STEADY_MERGE, _MERGE_EVERY = 10, 30, 10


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
    imputed: AnyArray  # the rows' values, if the kernel has latent ones
    log_likelihood: AnyArray  # of the parameters that the last sweep began with, labels summed out


def first_state(key: Array, parameters: Parameters, partition: Partition, imputed: Array | None) -> State:
    # Types that are not weak are the ones that a sweep returns, so it is compiled only once.
    parameters = jax.tree.map(lambda x: x.astype(x.dtype), parameters)
    partition = partition._replace(labels=jnp.asarray(partition.labels, jnp.int32))
    return State(key, jnp.zeros((), int), parameters, partition, imputed, jnp.zeros(()))


def by_completeness(kernel: Kernel, rows: Rows, index: Array, step: Callable[[Kernel], Result]) -> Result:
    """A step on one block, by the quicker kernel of complete rows where the block has no gaps."""
    complete = kernel.for_data(np.zeros((1, kernel.width)))
    if complete == kernel or not kernel.has_latent or len(rows.valid) == 1:
        return step(kernel)
    return lax.cond(rows.observed[index].all(), lambda: step(complete), lambda: step(kernel))


def draw_labels(
    stream: RandomStream, kernel: Kernel, parameters: Parameters, rows: Rows, labels: Array
) -> tuple[Array, Array | None, Array]:
    """New labels, new latent values if there are any, and the log-likelihood with the labels summed out."""
    stream = shards.for_rows(stream)
    atoms, log_weights, uniform = parameters.atoms, parameters.log_weights, stream.uniform(labels.shape)
    key = stream.key() if kernel.has_latent else None

    def draw(index: Array) -> tuple[Array, Array | None, Array]:
        block, old = rows.block(index), labels[index]
        row_weights = log_weights.T if len(log_weights) == 1 else log_weights[rows.group[index]].T
        scores = by_completeness(kernel, rows, index, lambda chosen: chosen.label_scores(atoms, block, old))
        new, log_total = categorical(scores + row_weights, uniform[index])

        def impute(chosen: Kernel) -> Array:
            return chosen.impute(RandomStream(jax.random.fold_in(key, index)), atoms, block, old, new)  # type: ignore[arg-type]

        values = by_completeness(kernel, rows, index, impute) if kernel.has_latent else None
        return new, values, jnp.where(rows.valid[index], log_total, 0)

    new, values, log_totals = lax.map(draw, jnp.arange(len(labels)))
    return new, values, shards.total(log_totals.sum())


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The model and the moves, which are compiled in. The panel's and the classifier's samplers extend it."""

    kernel: Any
    prior: Any
    n_components: int
    split_merge: bool = True

    compiler_options: ClassVar[dict[str, Any]] = SHORT_LOOP_OPTIONS

    @property
    def numbers_per_component(self) -> int:
        """Roughly the size of a component's statistics, or of its atom."""
        return self.kernel.n_statistics if self.kernel.is_conjugate else 3 * self.kernel.width

    @property
    def work_per_label(self) -> int:
        """Roughly the multiplications that a sweep spends on each label."""
        return self.n_components * self.numbers_per_component

    def initial_labels(self, generator: np.random.Generator, rows: Any, n_clusters: int) -> NDArray:
        return warm_up.initial_labels(generator, rows, n_clusters)

    def init(self, key: Array, labels: Array, rows: Any) -> State:
        """A state whose first sweep starts from `labels`, given in the layout of `rows`."""
        kernel, k = self.kernel, self.n_components
        per_group = jnp.zeros((self.prior.n_groups, k))
        hyper, atoms = kernel.initial_parameters(k)
        parameters = Parameters(hyper, atoms, self.prior.initial_state(k), per_group)
        statistics = jnp.zeros((k, kernel.n_statistics)) if kernel.is_conjugate else None
        imputed = kernel.with_latent(rows.values) if kernel.has_latent else None
        return first_state(key, parameters, Partition(labels, statistics, per_group), imputed)

    def sweep(self, state: State, rows: Any, n_tuning: Array | int) -> State:
        """One sweep. Before sweep number `n_tuning` it also takes steps that only warm-up may take."""
        kernel, prior, k = self.kernel, self.prior, self.n_components
        key, stream_key = jax.random.split(state.key)
        stream, old, labels = RandomStream(stream_key), state.parameters, state.partition.labels
        rows = rows._replace(values=state.imputed) if kernel.has_latent else rows

        # A chain starts from labels, with no atoms. It holds them until the hyperparameters have found their
        # scale, since vague ones would blur small clusters into each other for good.
        has_atoms = state.sweeps > 0
        is_free = has_atoms & (state.sweeps >= jnp.minimum(_HELD_SWEEPS, n_tuning))
        new_labels, imputed, log_likelihood = draw_labels(stream, kernel, old, rows, labels)
        labels, imputed = select(is_free, (new_labels, imputed), (labels, state.imputed))
        hyper = old.hyper
        if kernel.has_latent:
            blocks = rows._replace(values=imputed).block(slice(None))
            # Heavy tails from the start would explain a small, far cluster away.
            hyper, imputed = select(
                is_free, kernel.update_latent(stream, hyper, blocks, rows.valid), (hyper, imputed)
            )
            rows = rows._replace(values=imputed)

        # A conjugate kernel redraws the atoms of empty components, so the hyperparameters can ignore them.
        marks = jnp.zeros(k + 1).at[jnp.where(rows.valid, labels, k)].set(1, mode="promise_in_bounds")
        counted = (shards.total(marks[:k]) > 0) | (not kernel.is_conjugate)
        hyper = select(has_atoms, kernel.update_hyper(stream, hyper, old.atoms, counted), hyper)

        if self.split_merge and kernel.is_conjugate and k > 1:
            prior_state, partition = split_merge(
                stream, kernel, prior, hyper, old.prior_state, rows, labels, state.sweeps, k, is_free
            )
            is_due = (state.sweeps <= _LAST_STEADY_MERGE) | (state.sweeps % _MERGE_EVERY == 0)
            is_due &= is_free & (state.sweeps < n_tuning)
            merge = functools.partial(warm_up.merge_duplicates, kernel, hyper)
            partition = lax.cond(is_due, merge, lambda same: same, partition)
        else:
            prior_state, partition = old.prior_state, summarise(kernel, rows, labels, prior.n_groups, k)
        swaps = prior.reorder(stream, prior_state, partition.counts)
        partition = regroup(partition, swaps, k)

        prior_state, log_weights = prior.update(stream, prior_state, partition.counts, labels.size)
        if kernel.is_conjugate:  # the moves above have summed the rows already
            hyper = kernel.update_collapsed(stream, hyper, partition.statistics)
            atoms = kernel.draw_atoms(stream, partition.statistics, hyper)
        else:
            sums = functools.partial(sum_by_component, rows, partition.labels, k)
            atoms = kernel.update_atoms(stream, hyper, jax.tree.map(lambda x: x[swaps], old.atoms), sums)
        parameters = Parameters(hyper, atoms, prior_state, log_weights)
        return State(key, state.sweeps + 1, parameters, partition, imputed, log_likelihood)

    def advance(self, state: State, rows: Any, n_sweeps: Array | int, n_tuning: Array | int) -> State:
        return lax.fori_loop(0, n_sweeps, lambda _, current: self.sweep(current, rows, n_tuning), state)
