"""The hierarchical Dirichlet process: groups that share their atoms and have separate weights."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp

from bmmjax._numerics import shards
from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.priors import base
from bmmjax.mixtures.priors.base import Proposals, WeightPrior, Weights
from bmmjax.mixtures.sites import dirichlet_sites, sample_log_gamma


def log_rising_from_log(log_x: Array, count: Array) -> Array:
    """`log_rising` for an x that may underflow."""
    return jnp.where(count > 0, log_x + base.log_rising(jnp.exp(log_x) + 1, jnp.maximum(count - 1, 0)), 0)


def draw_tables(stream: RandomStream, counts: Array, mass: Array, capacity: int) -> Array:
    """The tables that the customers of each group and label open in a Chinese restaurant with that `mass`.

    The customers stand in one line, in the order of `counts`, and each device seats `capacity` of them.
    """
    ends, customer = jnp.cumsum(counts.ravel()) - shards.position() * capacity, jnp.arange(capacity)
    entry = jnp.cumsum(jnp.zeros(capacity, int).at[jnp.maximum(ends, 0).astype(int)].add(1, mode="drop"))
    earlier = customer - (ends - counts.ravel()).at[entry].get(mode="clip")
    entry_mass = jnp.broadcast_to(mass, counts.shape).ravel().at[entry].get(mode="clip")
    opens = shards.for_rows(stream).uniform((capacity,)) * (entry_mass + earlier) <= entry_mass
    tables = jax.ops.segment_sum(opens.astype(counts.dtype), entry, counts.size)
    return shards.total(tables.reshape(counts.shape))


@dataclasses.dataclass(frozen=True)
class HierarchicalDirichletProcess(WeightPrior):
    """Shared weights β ~ Dirichlet(γ/K, ..., γ/K), and each of the `groups` has weights ~ Dirichlet(αβ).

    The `concentration` γ and the `group_concentration` α are learned under Gamma(1, 1) priors unless given.
    """

    groups: int
    concentration: float | None = None
    group_concentration: float | None = None

    gamma_prior: ClassVar[base.GammaPrior] = base.GammaPrior()
    alpha_prior: ClassVar[base.GammaPrior] = base.GammaPrior()

    @property
    def n_groups(self) -> int:
        return self.groups

    def initial_state(self, n_components: int) -> Arrays:
        return {
            "concentration": base.initial_concentration(self.concentration),
            "group_concentration": base.initial_concentration(self.group_concentration),
            "shared_log_weights": jnp.full(n_components, -jnp.log(float(n_components))),
        }

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        alpha = state["group_concentration"][..., None]
        by_label = log_rising_from_log((jnp.log(alpha) + state["shared_log_weights"])[..., None, :], counts)
        return by_label.sum((-1, -2)) - base.log_rising(alpha, counts.sum(1)).sum(-1)

    def decide(
        self, stream: RandomStream, state: Arrays, counts: Array, proposals: Proposals
    ) -> tuple[Arrays, Array]:
        """A pair's shares of β are proposed along with its labels: an empty label has almost none."""
        pairs, shared = proposals.pairs, state["shared_log_weights"]
        log_total, each = logsumexp(shared[pairs], 0), state["concentration"] / len(shared)
        log_mass = jnp.log(state["group_concentration"]) + log_total

        def shapes(table: Array) -> Array:
            """Of a Beta distribution for the shares, from a guess at the number of tables."""
            paired = table[:, pairs]
            mass = jnp.exp(log_mass) * paired.sum(0) / jnp.maximum(paired.sum((0, 1)), 1)
            return each + jnp.where(
                paired > 0, 1 + mass * jnp.log((mass + jnp.maximum(paired, 1)) / (mass + 1)), 0
            ).sum(0)

        def target_over_proposal(table: Array, log_shares: Array) -> Array:
            beta = shapes(table)
            target = log_rising_from_log(log_mass + log_shares, table[:, pairs]).sum((0, 1))
            return target + ((each - beta) * log_shares + gammaln(beta)).sum(0) - gammaln(beta.sum(0))

        new = stream.log_dirichlet(shapes(proposals.counts).T).T
        ratio = target_over_proposal(proposals.counts, new) - target_over_proposal(
            counts, shared[pairs] - log_total
        )
        accept = ratio > proposals.threshold
        shared = shared.at[pairs].set(jnp.where(accept, log_total + new, shared[pairs]))
        return state | {"shared_log_weights": shared}, accept

    def tables(self, stream: RandomStream, state: Arrays, counts: Array, capacity: int) -> Array:
        """The tables that serve each label, in all groups together."""
        mass = state["group_concentration"] * jnp.exp(state["shared_log_weights"])
        return draw_tables(stream, counts, mass, capacity).sum(0)

    def update(
        self, stream: RandomStream, state: Arrays, counts: Array, capacity: int
    ) -> tuple[Arrays, Array]:
        return self.given_tables(stream, state, counts, self.tables(stream, state, counts, capacity))

    def given_tables(
        self, stream: RandomStream, state: Arrays, counts: Array, tables: Array
    ) -> tuple[Arrays, Array]:
        """The rest of `update`. Leading axes make independent processes."""
        k, sizes = tables.shape[-1], counts.sum(-1)

        def of_counts(alpha: Array) -> Array:
            return tables.sum(-1) * jnp.log(alpha) - base.log_rising(alpha[..., None], sizes).sum(-1)

        def of_tables(gamma: Array) -> Array:
            return base.log_dirichlet_multinomial(gamma / k, tables)

        alpha, gamma = state["group_concentration"], state["concentration"]
        alpha = base.update_concentration(
            stream, alpha, self.group_concentration, of_counts, self.alpha_prior
        )
        gamma = base.update_concentration(stream, gamma, self.concentration, of_tables, self.gamma_prior)
        shared = stream.log_dirichlet(gamma[..., None] / k + tables)
        new = {"concentration": gamma, "group_concentration": alpha, "shared_log_weights": shared}
        return new, stream.log_dirichlet((alpha[..., None] * jnp.exp(shared))[..., None, :] + counts)

    def sample_prior(self, n_components: int, layers: tuple[int, ...] = ()) -> Weights:
        """With `layers`, that many independent processes."""
        gamma = base.sample_concentration("gamma", self.concentration, self.gamma_prior, layers)
        alpha = base.sample_concentration("alpha", self.group_concentration, self.alpha_prior, layers)
        each = jnp.repeat(gamma[..., None] / n_components, n_components, -1)
        shared = jax.nn.log_softmax(sample_log_gamma("shared", each))
        mass = alpha[..., None] * jnp.exp(shared)
        by_group = sample_log_gamma("weight", jnp.repeat(mass[..., None, :], self.groups, -2))
        state = {"concentration": gamma, "group_concentration": alpha, "shared_log_weights": shared}
        return Weights(state, jax.nn.log_softmax(by_group)[None], jnp.zeros(1))

    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        gamma, alpha, shared = (
            state["concentration"],
            state["group_concentration"],
            state["shared_log_weights"],
        )
        each = jnp.broadcast_to(gamma[..., None] / shared.shape[-1], shared.shape)
        mass = jnp.broadcast_to((alpha[..., None] * jnp.exp(shared))[..., None, :], log_weights.shape)
        return (
            base.concentration_site("gamma", self.concentration, gamma)
            | base.concentration_site("alpha", self.group_concentration, alpha)
            | dirichlet_sites(stream, "shared", each, shared)
            | dirichlet_sites(stream, "weight", mass, log_weights)
        )

    def new_group_log_weights(self, state: Arrays, log_weights: Array) -> Array:
        return state["shared_log_weights"]
