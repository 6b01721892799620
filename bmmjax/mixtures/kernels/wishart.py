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

from bmmjax._numerics.noise import Noise
from bmmjax._numerics.triangular import cholesky, invert_lower

_DF_SPREAD = 1.5


def scale_prior(q: int) -> tuple[int, int]:
    """The degrees of freedom of W's prior, and the inverse of its scale."""
    return q + 2, 2 * (q + 2)


def log_multigamma(a: Array, q: int) -> Array:
    """lnΓ_q(a), without its constant."""
    return gammaln(a[..., None] - jnp.arange(q) / 2).sum(-1)


def bartlett_shapes(df: Array, q: int) -> Array:
    return (df[..., None] - jnp.arange(q)[::-1]) / 2


def bartlett_root(gammas: Array, normals: Array, inverse_scale: Array) -> Array:
    """The lower-triangular R of a Wishart matrix RᵀR, by Bartlett's decomposition."""
    factor = jnp.tril(normals, -1) + jnp.sqrt(2 * gammas)[..., None] * jnp.eye(gammas.shape[-1])
    return factor @ invert_lower(cholesky(inverse_scale))


def draw_root(noise: Noise, df: Array, inverse_scale: Array) -> Array:
    gammas = jnp.exp(noise.log_gamma(bartlett_shapes(df, inverse_scale.shape[-1])))
    return bartlett_root(gammas, noise.normal(inverse_scale.shape), inverse_scale)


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
