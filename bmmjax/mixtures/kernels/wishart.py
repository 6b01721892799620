"""The hierarchical prior that the normal kernels share, for blocks of q columns.

    precision ~ Wishart(ν, (νW)⁻¹)          mean ~ N(0, precision⁻¹ / κ)
    W ~ Wishart(q + 2, I / 2(q + 2))        ln(ν − q − 1) ~ N(ln(q + 1), 1.5²)        κ ~ Gamma(1, 1)

W is the typical covariance of a cluster, ν says how alike the clusters' covariances are, and κ how
close together their means lie. The constants suit standardised columns.
"""

import math

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bmmjax.numerics.noise import Noise
from bmmjax.numerics.special import log

_DF_SPREAD = 1.5


def scale_prior(q: int) -> tuple[int, int]:
    """The degrees of freedom of W's prior, and the inverse of its scale."""
    return q + 2, 2 * (q + 2)


def log_multigamma(a: Array, q: int) -> Array:
    """lnΓ_q(a), without its constant."""
    return gammaln(a[..., None] - jnp.arange(q) / 2).sum(-1)


def initial(q: int) -> dict[str, Array]:
    return {"df": jnp.array(2.0 * q + 2), "strength": jnp.array(0.3)}


def sample_df_and_strength(q: int) -> dict[str, Array]:
    excess = numpyro.sample("df_excess", dist.LogNormal(math.log(q + 1), _DF_SPREAD))
    return {"df": q + 1 + excess, "strength": numpyro.sample("mean_strength", dist.Gamma(1.0, 1.0))}


def update_strength(noise: Noise, numbers: Array, distance: Array) -> Array:
    """κ, given how many numbers the occupied means hold and the sum of their μᵀ precision μ."""
    return jnp.exp(noise.log_gamma(1 + numbers / 2)) / (1 + distance / 2)


def update_df(noise: Noise, df: Array, q: int, blocks: Array, discrepancy: Array) -> Array:
    """ν, given the number of precisions and the sum of their tr(W precision) − ln|W precision|."""

    def log_density(log_excess: Array) -> Array:
        half = (q + 1 + jnp.exp(log_excess)) / 2
        prior = -0.5 * ((log_excess - math.log(q + 1)) / _DF_SPREAD) ** 2
        return prior + blocks * (q * half * jnp.log(half) - log_multigamma(half, q)) - half * discrepancy

    return q + 1 + jnp.exp(noise.refresh(log_density, jnp.log(df - q - 1)))


def log_student(distance: Array, log_determinant: Array, dimension: Array | int, df: Array) -> Array:
    """The log-density of Student's t, given the squared Mahalanobis distance and the scale's determinant."""
    constant = gammaln((df + dimension) / 2) - gammaln(df / 2) - dimension / 2 * jnp.log(df * math.pi)
    return constant - log_determinant / 2 - (df + dimension) / 2 * log(1 + distance / df)
