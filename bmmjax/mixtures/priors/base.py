"""The interface of a weight prior. `counts` are the rows of each label in each group, as (groups, K)."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.kernels.base import Arrays

ABSENT = -1e30
"""The log-weight of a component that does not exist. Unlike −inf, it survives arithmetic."""


class Proposals(NamedTuple):
    """A change to each of several disjoint pairs of labels."""

    pairs: Array  # (2, pairs)
    counts: Array  # as they would be if every change were made
    threshold: Array  # a change is made if the log of the prior's ratio exceeds this


class GammaPrior(NamedTuple):
    """The prior of a concentration."""

    shape: float = 1.0
    rate: float = 1.0


_USUAL_PRIOR = GammaPrior()


class Weights(NamedTuple):
    """The weights in a numpyro model: one of several alternatives, which NUTS needs summed out."""

    state: Arrays
    log_weights: Array  # (alternatives, groups, K)
    log_probabilities: Array  # of the alternatives


@dataclasses.dataclass(frozen=True)
class WeightPrior(abc.ABC):
    """A prior is hashable and holds no data. Its `state` is a dictionary of learned parameters."""

    @property
    def n_groups(self) -> int:
        return 1

    @abc.abstractmethod
    def initial_state(self, n_components: int) -> Arrays: ...

    @abc.abstractmethod
    def log_probability(self, state: Arrays, counts: Array) -> Array:
        """The log-probability of labels with these counts, with the weights integrated out."""

    @abc.abstractmethod
    def update(
        self, stream: RandomStream, state: Arrays, counts: Array, capacity: int
    ) -> tuple[Arrays, Array]:
        """A Markov step for the state, and then log-weights. `capacity` bounds a device's rows."""

    @abc.abstractmethod
    def sample_prior(self, n_components: int) -> Weights:
        """The weights, from numpyro sample statements."""

    @abc.abstractmethod
    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        """The inverse of `sample_prior`: values of its sample sites, drawn given these parameters."""

    def model_order(self, log_weights: Array) -> Array:
        """An order of the sampler's components that `sample_prior` could have given."""
        return jnp.arange(log_weights.shape[-1])

    def decide(
        self, stream: RandomStream, state: Arrays, counts: Array, proposals: Proposals
    ) -> tuple[Arrays, Array]:
        """Which proposals are accepted. They take turns, since the prior can tie the pairs together."""
        labels = jnp.arange(counts.shape[1])

        def take_turn(
            carry: tuple[Array, Array], proposal: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            (current, current_value), (pair, threshold) = carry, proposal
            changed = jnp.where((labels == pair[0]) | (labels == pair[1]), proposals.counts, current)
            value = self.log_probability(state, changed)
            accept = value - current_value > threshold
            return (jnp.where(accept, changed, current), jnp.where(accept, value, current_value)), accept

        start = counts, self.log_probability(state, counts)
        return state, lax.scan(take_turn, start, (proposals.pairs.T, proposals.threshold))[1]

    def reorder(self, stream: RandomStream, state: Arrays, counts: Array) -> Array:
        """The label that each label swaps with. Only a prior with an order needs swaps."""
        return jnp.arange(counts.shape[1])

    def new_group_log_weights(self, state: Arrays, log_weights: Array) -> Array:
        """The expected weights of a group that has not been seen."""
        return log_weights[..., 0, :]


def log_rising(x: Array | float, count: Array) -> Array:
    return gammaln(x + count) - gammaln(x)


def log_dirichlet_multinomial(each: Array, counts: Array) -> Array:
    """The log-probability of labels with these counts under Dirichlet(a, ..., a), for each a in `each`."""
    return log_rising(each[..., None], counts).sum(-1) - log_rising(each * counts.shape[-1], counts.sum(-1))


def initial_concentration(fixed: float | None) -> Array:
    return jnp.array(1.0 if fixed is None else float(fixed))


def sample_concentration(
    name: str, fixed: float | None, prior: GammaPrior = _USUAL_PRIOR, shape: tuple[int, ...] = ()
) -> Array:
    if fixed is not None:
        return jnp.full(shape, initial_concentration(fixed))
    return numpyro.sample(name, dist.Gamma(*prior).expand(shape).to_event())


def concentration_site(name: str, fixed: float | None, value: Array) -> Arrays:
    return {name: value} if fixed is None else {}


def update_concentration(
    stream: RandomStream,
    value: Array,
    fixed: float | None,
    log_likelihood: Callable[[Array], Array],
    prior: GammaPrior = _USUAL_PRIOR,
) -> Array:
    """A Markov step under the `prior`, unless the concentration is fixed."""
    if fixed is not None:
        return value

    def log_density(log: Array) -> Array:
        return prior.shape * log - prior.rate * jnp.exp(log) + log_likelihood(jnp.exp(log))

    return jnp.exp(stream.grid_step(log_density, jnp.log(value)))


class OneConcentration(WeightPrior):
    """A prior whose state is one concentration, which is learned if the field of that name is None."""

    concentration: float | None

    def initial_state(self, n_components: int) -> Arrays:
        return {"concentration": initial_concentration(self.concentration)}

    def next_concentration(self, stream: RandomStream, state: Arrays, counts: Array) -> Array:
        def of_counts(value: Array) -> Array:
            return self.log_probability({"concentration": value}, counts)

        return update_concentration(stream, state["concentration"], self.concentration, of_counts)
