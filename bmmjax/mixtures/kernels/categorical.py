"""The kernel for columns of categories."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpy.typing import NDArray

from bmmjax._numerics.noise import Noise
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.sites import sample_log_gamma

_SPREAD = 2.0


@dataclasses.dataclass(frozen=True)
class Categorical(Kernel):
    """Independent columns of the codes 0, 1, ..., with as many as `levels` gives for each.

    A cluster's probabilities are Dirichlet with a learned `smoothing` for each level of the column,
    whose logarithm is N(0, 2²). An atom holds `log_probability` for the levels of all columns in a row.
    """

    levels: tuple[int, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def n_features(self) -> int:
        return sum(self.levels)

    @property
    def _column(self) -> NDArray:
        """The column of each feature."""
        return np.repeat(np.arange(self.width), self.levels)

    def _by_column(self, values: Array) -> Array:
        return values @ np.eye(self.width)[self._column]

    def _split(self, values: Array) -> list[Array]:
        return jnp.split(values, np.cumsum(self.levels)[:-1], -1)

    def _atoms(self, logits: Array) -> Arrays:
        columns = jnp.moveaxis(logits, -1, 0)
        columns -= jax.ops.segment_max(jax.lax.stop_gradient(columns), self._column, self.width)[self._column]
        shifted = jnp.moveaxis(columns, 0, -1)
        return {"log_probability": shifted - jnp.log(self._by_column(jnp.exp(shifted)))[..., self._column]}

    def features(self, block: Block) -> Array:
        codes = np.concatenate([np.arange(count) for count in self.levels])[:, None]
        return (jnp.where(block.observed, block.values, -1)[self._column] == codes).astype(block.values.dtype)

    def natural(self, atoms: Arrays) -> Array:
        return atoms["log_probability"]

    def initial_hyper(self) -> Arrays:
        return {"smoothing": jnp.full(self.width, 0.5)}

    def update_hyper(self, noise: Noise, hyper: Arrays, atoms: Arrays, occupied: Array) -> Arrays:
        levels = np.array(self.levels)
        logs = self._by_column(jnp.where(occupied[:, None], atoms["log_probability"], 0).sum(0))

        def log_density(log_smoothing: Array) -> Array:
            smoothing = jnp.exp(log_smoothing)
            normaliser = gammaln(levels * smoothing) - levels * gammaln(smoothing)
            return occupied.sum() * normaliser + smoothing * logs - 0.5 * (log_smoothing / _SPREAD) ** 2

        return {"smoothing": jnp.exp(noise.refresh(log_density, jnp.log(hyper["smoothing"])))}

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        def normaliser(counts: Array) -> Array:
            return gammaln(counts).sum(-1) - gammaln(self._by_column(counts)).sum(-1)

        prior = hyper["smoothing"][self._column]
        return normaliser(prior + statistics) - normaliser(prior)

    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._atoms(jnp.log(hyper["smoothing"][..., self._column] + statistics))

    def draw(self, noise: Noise, statistics: Array, hyper: Arrays) -> Arrays:
        return self._atoms(noise.log_gamma(hyper["smoothing"][self._column] + statistics))

    def predictive(self, statistics: Array, hyper: Arrays, block: Block) -> Arrays:
        return self.plug_in(statistics, hyper)

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        return self.log_density(predictive, block)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        smoothing = numpyro.sample(
            "level_smoothing", dist.LogNormal(0, _SPREAD).expand([self.width]).to_event(1)
        )
        shapes = jnp.broadcast_to(smoothing[self._column], (n_components, self.n_features))
        return {"smoothing": smoothing}, self._atoms(sample_log_gamma("probability", shapes))

    def simulate(self, key: Array, atoms: Arrays) -> Array:
        logits = atoms["log_probability"]
        perturbed = self._split(logits + jax.random.gumbel(key, logits.shape))
        return jnp.stack([column.argmax(-1) for column in perturbed], -1).astype(logits.dtype)
