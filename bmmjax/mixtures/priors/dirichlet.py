"""Symmetric Dirichlet weights: the Dirichlet process, finite mixtures, and mixtures of those."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logsumexp

from bmmjax._numerics.random_stream import RandomStream, categorical
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.priors import base
from bmmjax.mixtures.priors.base import ABSENT, WeightPrior, Weights
from bmmjax.mixtures.sites import dirichlet_sites, log_gamma_sites, sample_log_gamma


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

    def update(
        self, stream: RandomStream, state: Arrays, counts: Array, capacity: int
    ) -> tuple[Arrays, Array]:
        concentration = self.next_concentration(stream, state, counts)
        return {"concentration": concentration}, stream.log_dirichlet(
            self._each(concentration, counts.shape[1]) + counts
        )

    def sample_prior(self, n_components: int) -> Weights:
        concentration = base.sample_concentration("alpha", self.concentration)
        gammas = sample_log_gamma("weight", jnp.full(n_components, self._each(concentration, n_components)))
        return Weights({"concentration": concentration}, jax.nn.log_softmax(gammas)[None, None], jnp.zeros(1))

    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        concentration, k = state["concentration"], log_weights.shape[1]
        sites = dirichlet_sites(stream, "weight", jnp.full(k, self._each(concentration, k)), log_weights[0])
        return sites | base.concentration_site("alpha", self.concentration, concentration)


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
        """For each M, its joint log-probability with these very labels being the occupied ones."""
        k, occupied = counts.shape[1], (counts[0] > 0).sum()
        size = jnp.arange(1, k + 1)
        placings = gammaln(size + 1) - gammaln(jnp.maximum(size - occupied, 0) + 1)
        placings -= gammaln(k + 1) - gammaln(k - occupied + 1)
        by_size = (
            self._log_size_prior(k) + placings - base.log_rising(self.concentration * size, counts.sum())
        )
        return jnp.where(size >= occupied, by_size, ABSENT)

    def initial_state(self, n_components: int) -> Arrays:
        return {}

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        return logsumexp(self._log_sizes(counts)) + base.log_rising(self.concentration, counts).sum()

    def update(
        self, stream: RandomStream, state: Arrays, counts: Array, capacity: int
    ) -> tuple[Arrays, Array]:
        last, _ = categorical(self._log_sizes(counts), stream.uniform())
        priority = jnp.where(counts[0] > 0, 0, stream.uniform(counts.shape[1:]))
        exists = priority <= jnp.sort(priority)[last]
        return state, jax.nn.log_softmax(
            jnp.where(exists, stream.log_gamma(self.concentration + counts), ABSENT)
        )

    def sample_prior(self, n_components: int) -> Weights:
        gammas = sample_log_gamma("weight", jnp.full(n_components, float(self.concentration)))
        log_weights = jax.nn.log_softmax(jnp.where(jnp.tri(n_components, dtype=bool), gammas, ABSENT))
        return Weights({}, log_weights[:, None], self._log_size_prior(n_components))

    def model_order(self, log_weights: Array) -> Array:
        """In the model the first M components exist, and in the sampler any M."""
        return jnp.argsort(log_weights[0] < ABSENT / 2, stable=True)

    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        exists, shapes = (
            log_weights[0] > ABSENT / 2,
            jnp.full(log_weights.shape[1], float(self.concentration)),
        )
        log_total = stream.log_gamma(exists @ shapes)
        gammas = jnp.where(exists, log_weights[0] + log_total, stream.log_gamma(shapes))
        return log_gamma_sites(stream, "weight", shapes, gammas) | {
            "alternative": exists.sum() - 1,
            "alternative_score": stream.normal(),
        }
