"""One mixture per class, all in one sweep.

Class c owns the atoms cH to cH + H − 1, and a row's label counts from its class's first atom. Every
block of rows holds one class, so a sweep costs rows × H and not rows × classes × H.
"""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics.arrays import materialise, select
from bmmjax._numerics.random_stream import RandomStream, categorical
from bmmjax._runtime.compilation import QUICK_COMPILE_OPTIONS
from bmmjax.mixtures.gibbs import Parameters, Sampler, State, by_completeness, first_state
from bmmjax.mixtures.kernels.base import Arrays, ConjugateKernel, Kernel
from bmmjax.mixtures.partition import Partition
from bmmjax.mixtures.priors.base import (
    Weights,
    concentration_site,
    log_dirichlet_multinomial,
    sample_concentration,
)
from bmmjax.mixtures.priors.dirichlet import DirichletProcess
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.sites import dirichlet_sites, sample_log_gamma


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

    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        each = jnp.full(log_weights.shape, state["concentration"] / log_weights.shape[1])
        sites = dirichlet_sites(stream, "weight", each, log_weights)
        return sites | concentration_site("alpha", self.concentration, state["concentration"])


def _visit_rows(
    stream: RandomStream, state: State, rows: Rows, is_free: Array, kernel: ConjugateKernel
) -> tuple[Partition, Array | None]:
    """Draw labels, unless they are held, and missing values, and sum the statistics."""
    shape = state.partition.counts.shape
    atoms = {name: x.reshape(*shape, *x.shape[1:]) for name, x in state.parameters.atoms.items()}
    uniform, key = stream.uniform(rows.valid.shape), stream.key()

    def visit(index: Array, carry: tuple[Partition, Array | None]) -> tuple[Partition, Array | None]:
        (labels, statistics, counts), imputed = carry
        block, group, old = rows.block(index), rows.group[index, 0], labels[index]
        block = block if imputed is None else block._replace(values=imputed[index])
        class_atoms = {name: x[group] for name, x in atoms.items()}

        def draw(scorer: Kernel) -> tuple[Array, Array]:
            def choose() -> Array:
                logits = (
                    scorer.label_scores(class_atoms, block, old)
                    + state.parameters.log_weights[group, :, None]
                )
                return categorical(logits, uniform[index])[0]

            new = lax.cond(is_free, choose, lambda: old)
            values = scorer.impute(RandomStream(jax.random.fold_in(key, index)), class_atoms, block, old, new)
            return new, jnp.where(state.sweeps > 0, values, block.values)

        new, values = by_completeness(kernel, rows, index, draw)
        if imputed is not None:
            block, imputed = block._replace(values=values), imputed.at[index].set(values)
        members = ((new == jnp.arange(shape[1])[:, None]) & rows.valid[index]).astype(float)
        statistics = statistics.at[group].add(members @ materialise(kernel.row_statistics, block).T)
        return Partition(labels.at[index].set(new), statistics, counts.at[group].add(members.sum(1))), imputed

    empty = Partition(state.partition.labels, jnp.zeros((*shape, kernel.n_statistics)), jnp.zeros(shape))
    partition, imputed = lax.fori_loop(0, rows.valid[:, 0].sum(), visit, (empty, state.imputed))
    return partition._replace(statistics=partition.statistics.reshape(-1, kernel.n_statistics)), imputed


@dataclasses.dataclass(frozen=True)
class ClassSampler(Sampler):
    """The sampler of `classifier_model`, for rows from `make_class_rows`. It makes no split-merge moves."""

    compiler_options: ClassVar[dict[str, Any]] = QUICK_COMPILE_OPTIONS

    @property
    def work_per_label(self) -> int:
        return (self.n_components + 20) * self.kernel.n_statistics

    def init(self, key: Array, labels: Array, rows: Rows) -> State:
        """Nothing reads this state's atoms or its statistics."""
        kernel, prior, size = self.kernel, self.prior, self.n_components
        hyper, counts = kernel.initial_hyper(), jnp.zeros((prior.n_groups, size))
        statistics = jnp.zeros((counts.size, kernel.n_statistics))
        atoms = jax.tree.map(jnp.zeros_like, jax.eval_shape(kernel.central_atoms, statistics, hyper))
        parameters = Parameters(hyper, atoms, prior.initial_state(size), counts)
        imputed = rows.values if kernel.has_latent else None
        return first_state(key, parameters, Partition(labels, statistics, counts), imputed)

    def sweep(self, state: State, rows: Rows, n_tuning: Array | int) -> State:
        """The labels stay as they are in the first `n_tuning` sweeps, of which there is at least one."""
        kernel, old, has_atoms = self.kernel, state.parameters, state.sweeps > 0
        key, stream_key = jax.random.split(state.key)
        stream, is_free = RandomStream(stream_key), has_atoms & (state.sweeps >= n_tuning)
        partition, imputed = lax.cond(
            is_free | ~has_atoms | kernel.has_latent,
            lambda: _visit_rows(
                RandomStream(jax.random.fold_in(stream_key, 0)), state, rows, is_free, kernel
            ),
            lambda: (state.partition, state.imputed),
        )
        hyper = kernel.update_hyper(stream, old.hyper, old.atoms, partition.counts.ravel() > 0)
        hyper = select(has_atoms, hyper, old.hyper)
        prior_state, log_weights = self.prior.update(
            stream, old.prior_state, partition.counts, rows.valid.size
        )
        atoms = kernel.draw_atoms(stream, partition.statistics, hyper)
        parameters = Parameters(hyper, atoms, prior_state, log_weights)
        return State(key, state.sweeps + 1, parameters, partition, imputed, state.log_likelihood)
