"""The kernel for real tables, which learns how much of a covariance matrix each component can afford.

It is `FullStudent` with one more level in the prior on W, the typical covariance of a component:

    W ~ Wishart(η, D / η)        1 / D_jj ~ Gamma(1, rate 0.1)        ln(η − q) ~ N(ln(q + 1), 2²)

A large η makes W diagonal, and a large ν (see `wishart`) makes every covariance equal to W. So the
diagonal, the shared and the separate covariances that other tools choose between are limits of one prior.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bmmjax._numerics.arrays import select
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.triangular import cholesky, invert_lower, log_diagonal
from bmmjax.mixtures.kernels import wishart
from bmmjax.mixtures.kernels.base import Arrays, Block
from bmmjax.mixtures.kernels.full import FullNormal
from bmmjax.mixtures.kernels.student import FullStudent

_SCALE_RATE, _SHRINKAGE_SD = 0.1, 2.0


@dataclasses.dataclass(frozen=True)
class _AdaptiveNormal(FullNormal):
    """The further hyperparameters are `shrinkage`, which is η, and `column_variance`, the diagonal of D."""

    def _typical_prior(self, hyper: Arrays) -> tuple[Array, Array]:
        return hyper["shrinkage"], jnp.diag(hyper["shrinkage"] / hyper["column_variance"])

    def _sample_typical_prior(self) -> Arrays:
        q = self.columns
        excess = numpyro.sample("shrinkage_excess", dist.LogNormal(math.log(q + 1), _SHRINKAGE_SD))
        precision = numpyro.sample("column_precision", dist.Exponential(_SCALE_RATE).expand([q]).to_event(1))
        return {"shrinkage": q + excess, "column_variance": 1 / precision}

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        return super().site_values(stream, hyper, atoms) | {
            "shrinkage_excess": hyper["shrinkage"] - self.columns,
            "column_precision": 1 / hyper["column_variance"],
        }

    def initial_hyper(self) -> Arrays:
        q = self.columns
        further = {"shrinkage": jnp.array(2.0 * q + 2), "column_variance": jnp.full(q, 0.3)}
        return super().initial_hyper() | further

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        hyper, q = super().update_hyper(stream, hyper, atoms, counted), self.columns
        variances, log_determinant = (
            jnp.diag(hyper["covariance"]),
            2 * log_diagonal(cholesky(hyper["covariance"])),
        )

        def log_density(log_excess: Array) -> Array:
            """Of η given W, with D integrated out."""
            half = (q + jnp.exp(log_excess)) / 2
            by_column = (half + 1)[..., None] * jnp.log(_SCALE_RATE + half[..., None] * variances)
            normaliser = q * (half * jnp.log(half) + gammaln(half + 1)) - wishart.log_multigamma(half, q)
            prior = -0.5 * ((log_excess - math.log(q + 1)) / _SHRINKAGE_SD) ** 2
            return prior + normaliser + half * log_determinant - by_column.sum(-1)

        shrinkage = q + jnp.exp(stream.grid_step(log_density, jnp.log(hyper["shrinkage"] - q)))
        gammas = jnp.exp(stream.log_gamma(jnp.full(q, shrinkage / 2 + 1)))
        return hyper | {
            "shrinkage": shrinkage,
            "column_variance": (_SCALE_RATE + shrinkage / 2 * variances) / gammas,
        }


@dataclasses.dataclass(frozen=True)
class AdaptiveStudent(FullStudent):
    """`FullStudent`, with covariances that are as alike and as nearly diagonal as the data say."""

    stray_share: float = 0.002

    @property
    def _normal(self) -> FullNormal:
        return _AdaptiveNormal(self.columns, incomplete=self.incomplete)

    def positions(self, block: Block, hyper: Arrays) -> Array:
        """Whitened, since groups often differ in a direction in which the columns vary little."""
        whitening = invert_lower(cholesky(hyper["covariance"]))
        return jnp.clip(whitening @ block.values[: self.columns], -20, 20)

    def update_collapsed(self, stream: RandomStream, hyper: Arrays, statistics: Array) -> Arrays:
        """A Metropolis step for ν. Given the atoms it hardly moves, since each has so many entries."""
        q = self.columns
        excess = jnp.log(hyper["df"] - q - 1) + jnp.array([0, 1]) * stream.normal() * 0.1 ** stream.uniform()
        old, new = (hyper | {"df": q + 1 + jnp.exp(x)} for x in excess)
        gain = (self.log_marginal(statistics, new) - self.log_marginal(statistics, old)).sum()
        gain += jnp.diff(wishart.log_df_prior(excess, q))[0]
        return select(jnp.log(stream.uniform()) < gain, new, hyper)
