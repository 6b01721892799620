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

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.kernels.base import Arrays, Block, ConjugateKernel
from bmmjax.mixtures.sites import log_gamma_sites, sample_log_gamma

_SMOOTHING_SD = 2.0


@dataclasses.dataclass(frozen=True)
class Categorical(ConjugateKernel):
    """Independent columns of the codes 0, 1, ..., with as many as `levels` gives for each.

    A component's probabilities in a column are symmetric Dirichlet. Its parameter, the column's `smoothing`,
    is log-normal(0, 2²). An atom's `log_probability` holds the levels of all columns, one after another.
    """

    levels: tuple[int, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def column_kinds(self) -> tuple[str, ...]:
        return ("category",) * self.width

    @property
    def n_statistics(self) -> int:
        return sum(self.levels)

    @property
    def _column(self) -> NDArray:
        """The column of each level."""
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

    def row_statistics(self, block: Block) -> Array:
        codes = np.concatenate([np.arange(count) for count in self.levels])[:, None]
        return (jnp.where(block.observed, block.values, -1)[self._column] == codes).astype(block.values.dtype)

    def natural_parameters(self, atoms: Arrays) -> Array:
        return atoms["log_probability"]

    def initial_hyper(self) -> Arrays:
        return {"smoothing": jnp.full(self.width, 0.5)}

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        levels = np.array(self.levels)
        logs = self._by_column(jnp.where(counted[:, None], atoms["log_probability"], 0).sum(0))

        def log_density(log_smoothing: Array) -> Array:
            smoothing = jnp.exp(log_smoothing)
            normaliser = gammaln(levels * smoothing) - levels * gammaln(smoothing)
            return counted.sum() * normaliser + smoothing * logs - 0.5 * (log_smoothing / _SMOOTHING_SD) ** 2

        return {"smoothing": jnp.exp(stream.grid_step(log_density, jnp.log(hyper["smoothing"])))}

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        def normaliser(counts: Array) -> Array:
            return gammaln(counts).sum(-1) - gammaln(self._by_column(counts)).sum(-1)

        prior = hyper["smoothing"][self._column]
        return normaliser(prior + statistics) - normaliser(prior)

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._atoms(jnp.log(hyper["smoothing"][..., self._column] + statistics))

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        return self._atoms(stream.log_gamma(hyper["smoothing"][self._column] + statistics))

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        return self.central_atoms(statistics, hyper)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        smoothing = numpyro.sample(
            "level_smoothing", dist.LogNormal(0, _SMOOTHING_SD).expand([self.width]).to_event(1)
        )
        shapes = jnp.broadcast_to(smoothing[self._column], (n_components, self.n_statistics))
        return {"smoothing": smoothing}, self._atoms(sample_log_gamma("probability", shapes))

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        smoothing, logs = hyper["smoothing"], atoms["log_probability"]
        totals = stream.log_gamma(
            jnp.broadcast_to(smoothing * np.array(self.levels), (len(logs), self.width))
        )
        sites = log_gamma_sites(
            stream, "probability", smoothing[self._column], logs + totals[:, self._column]
        )
        return sites | {"level_smoothing": smoothing}

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        logits = atoms["log_probability"]
        perturbed = self._split(logits + jax.random.gumbel(key, logits.shape))
        return jnp.stack([column.argmax(-1) for column in perturbed], -1).astype(logits.dtype)
