"""Symmetric Dirichlet weights: the Dirichlet process, finite mixtures, and mixtures of those."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp

from bmmjax._numerics.noise import Noise, categorical
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.priors import base
from bmmjax.mixtures.priors.base import ABSENT, WeightPrior, Weights
from bmmjax.mixtures.sites import sample_log_gamma


@dataclasses.dataclass(frozen=True)
class DirichletProcess(base.OneConcentration):
    """Weights ~ Dirichlet(α/K, ..., α/K), which tends to the Dirichlet process as K grows.

    The `concentration` α is learned under a Gamma(1, 1) prior unless it is given.
    """

    concentration: float | None = None

    def _each(self, concentration: Array, n_components: int) -> Array:
        return concentration / n_components

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        return base.log_dirichlet_multinomial(self._each(state["concentration"], counts.shape[1]), counts[0])

    def update(self, noise: Noise, state: Arrays, counts: Array, capacity: int) -> tuple[Arrays, Array]:
        concentration = self.next_concentration(noise, state, counts)
        return {"concentration": concentration}, noise.log_dirichlet(
            self._each(concentration, counts.shape[1]) + counts
        )

    def sample_prior(self, n_components: int) -> Weights:
        concentration = base.sample_concentration("alpha", self.concentration)
        gammas = sample_log_gamma("weight", jnp.full(n_components, self._each(concentration, n_components)))
        return Weights({"concentration": concentration}, jax.nn.log_softmax(gammas)[None, None], jnp.zeros(1))


@dataclasses.dataclass(frozen=True)
class FiniteMixture(DirichletProcess):
    """Exactly K components, with weights ~ Dirichlet(α, ..., α). `concentration=None` learns α."""

    concentration: float | None = 1.0

    def _each(self, concentration: Array, n_components: int) -> Array:
        return concentration


@dataclasses.dataclass(frozen=True)
class MixtureOfFiniteMixtures(WeightPrior):
    """M of the K components exist, with weights ~ Dirichlet(α, ..., α) (Miller and Harrison, 2018).

    M is geometric with about the mean `expected_components`, cut off at K.
    """

    concentration: float = 1.0
    expected_components: float = 10.0

    def _log_size_prior(self, n_components: int) -> Array:
        return jax.nn.log_softmax(jnp.arange(n_components) * jnp.log1p(-1 / self.expected_components))

    def _log_sizes(self, counts: Array) -> Array:
        """The terms, one for each M, of the probability that these very labels are the occupied ones."""
        k, occupied = counts.shape[1], (counts[0] > 0).sum()
        size = jnp.arange(1, k + 1)
        placings = gammaln(size + 1) - gammaln(jnp.maximum(size - occupied, 0) + 1)
        placings -= gammaln(k + 1) - gammaln(k - occupied + 1)
        terms = self._log_size_prior(k) + placings - base.log_rising(self.concentration * size, counts.sum())
        return jnp.where(size >= occupied, terms, ABSENT)

    def initial_state(self, n_components: int) -> Arrays:
        return {}

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        return logsumexp(self._log_sizes(counts)) + base.log_rising(self.concentration, counts).sum()

    def update(self, noise: Noise, state: Arrays, counts: Array, capacity: int) -> tuple[Arrays, Array]:
        last, _ = categorical(self._log_sizes(counts), noise.uniform())
        priority = jnp.where(counts[0] > 0, 0, noise.uniform(counts.shape[1:]))
        exists = priority <= jnp.sort(priority)[last]
        return state, jax.nn.log_softmax(
            jnp.where(exists, noise.log_gamma(self.concentration + counts), ABSENT)
        )

    def sample_prior(self, n_components: int) -> Weights:
        gammas = sample_log_gamma("weight", jnp.full(n_components, float(self.concentration)))
        log_weights = jax.nn.log_softmax(jnp.where(jnp.tri(n_components, dtype=bool), gammas, ABSENT))
        return Weights({}, log_weights[:, None], self._log_size_prior(n_components))
