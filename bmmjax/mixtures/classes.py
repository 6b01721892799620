"""One mixture a class, all in one sweep.

Class c owns the atoms cH to cH + H − 1, and a row's label counts from its class's first atom. Every
block of rows holds one class, so a sweep costs rows × H and not rows × classes × H.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics.arrays import select, stage
from bmmjax._numerics.noise import Noise, categorical
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax.mixtures.gibbs import Parameters, Sampler, State, by_completeness
from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.partition import Partition
from bmmjax.mixtures.priors.base import Weights, log_dirichlet_multinomial, sample_concentration
from bmmjax.mixtures.priors.dirichlet import DirichletProcess
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.sites import sample_log_gamma


@dataclasses.dataclass(frozen=True)
class OneMixtureAClass(DirichletProcess):
    """Each of the `classes` has weights ~ Dirichlet(α/H, ..., α/H), with one `concentration` α for all."""

    classes: int = dataclasses.field(kw_only=True)

    @property
    def n_groups(self) -> int:
        return self.classes

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        each = state["concentration"] / counts.shape[1]
        return jax.vmap(log_dirichlet_multinomial, (None, 0))(each, counts).sum(0)

    def sample_prior(self, n_components: int) -> Weights:
        concentration = sample_concentration("alpha", self.concentration)
        gammas = sample_log_gamma(
            "weight", jnp.full((self.classes, n_components), concentration / n_components)
        )
        return Weights({"concentration": concentration}, jax.nn.log_softmax(gammas)[None], jnp.zeros(1))


@functools.partial(jax.jit, static_argnames="sampler")
def init(key: Array, labels: Array, rows: Rows, sampler: Sampler) -> State:
    """A state whose first sweep starts from `labels`. Nothing reads its atoms or its statistics."""
    kernel, prior, size = sampler.kernel, sampler.prior, sampler.n_components
    hyper, counts = kernel.initial_hyper(), jnp.zeros((prior.n_groups, size))
    statistics = jnp.zeros((counts.size, kernel.n_features))
    atoms = jax.tree.map(jnp.zeros_like, jax.eval_shape(kernel.plug_in, statistics, hyper))
    # Types that are not weak are the ones that a sweep returns, so it is compiled only once.
    parameters = jax.tree.map(
        lambda x: x.astype(x.dtype), Parameters(hyper, atoms, prior.initial_state(size), counts)
    )
    partition = Partition(labels.astype(jnp.int32), statistics, counts)
    imputed = rows.values if kernel.imputes else None
    return State(key, jnp.zeros((), int), parameters, partition, imputed, jnp.zeros(()))


def _visit_rows(
    noise: Noise, state: State, rows: Rows, is_free: Array, sampler: Sampler
) -> tuple[Partition, Array | None]:
    """Draw labels, unless they are held, and missing values, and sum the statistics."""
    kernel, shape = sampler.kernel, state.partition.counts.shape
    atoms = {name: x.reshape(*shape, *x.shape[1:]) for name, x in state.parameters.atoms.items()}
    uniform, key = noise.uniform(rows.valid.shape), noise.key()

    def visit(index: Array, carry: tuple[Partition, Array | None]) -> tuple[Partition, Array | None]:
        (labels, statistics, counts), imputed = carry
        block, group, old = rows.block(index), rows.group[index, 0], labels[index]
        block = block if imputed is None else block._replace(values=imputed[index])
        own = {name: x[group] for name, x in atoms.items()}

        def draw(scorer: Kernel) -> tuple[Array, Array]:
            def choose() -> Array:
                logits = scorer.label_scores(own, block, old) + state.parameters.log_weights[group, :, None]
                return categorical(logits, uniform[index])[0]

            new = lax.cond(is_free, choose, lambda: old)
            values = scorer.impute(Noise(jax.random.fold_in(key, index)), own, block, old, new)
            return new, jnp.where(state.sweeps > 0, values, block.values)

        new, values = by_completeness(kernel, rows, index, draw)
        if imputed is not None:
            block, imputed = block._replace(values=values), imputed.at[index].set(values)
        members = ((new == jnp.arange(shape[1])[:, None]) & rows.valid[index]).astype(float)
        statistics = statistics.at[group].add(members @ stage(kernel.features, block).T)
        return Partition(labels.at[index].set(new), statistics, counts.at[group].add(members.sum(1))), imputed

    empty = Partition(state.partition.labels, jnp.zeros((*shape, kernel.n_features)), jnp.zeros(shape))
    partition, imputed = lax.fori_loop(0, rows.valid[:, 0].sum(), visit, (empty, state.imputed))
    return partition._replace(statistics=partition.statistics.reshape(-1, kernel.n_features)), imputed


def sweep(state: State, rows: Rows, held: Array | int, sampler: Sampler) -> State:
    """One sweep. The labels stay as they are in the first `held` sweeps, of which there is at least one."""
    kernel, old, has_atoms = sampler.kernel, state.parameters, state.sweeps > 0
    key, noise_key = jax.random.split(state.key)
    noise, is_free = Noise(noise_key), has_atoms & (state.sweeps >= held)
    partition, imputed = lax.cond(
        is_free | ~has_atoms | kernel.imputes,
        lambda: _visit_rows(Noise(jax.random.fold_in(noise_key, 0)), state, rows, is_free, sampler),
        lambda: (state.partition, state.imputed),
    )
    hyper = kernel.update_hyper(noise, old.hyper, old.atoms, partition.counts.ravel() > 0)
    hyper = select(has_atoms, hyper, old.hyper)
    prior_state, log_weights = sampler.prior.update(noise, old.prior_state, partition.counts, rows.valid.size)
    parameters = Parameters(hyper, kernel.draw(noise, partition.statistics, hyper), prior_state, log_weights)
    return State(key, state.sweeps + 1, parameters, partition, imputed, state.log_likelihood)


@functools.partial(jax.jit, static_argnames="sampler", compiler_options=QUICK_COMPILE_OPTIONS)
def advance(state: State, rows: Rows, n_sweeps: int, held: int, sampler: Sampler) -> State:
    return lax.fori_loop(0, n_sweeps, lambda _, current: sweep(current, rows, held, sampler), state)
