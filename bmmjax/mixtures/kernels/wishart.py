"""The hierarchical prior that the normal kernels share, for blocks of q columns.

    precision ~ Wishart(ν, (νW)⁻¹)          mean ~ N(0, precision⁻¹ / κ)
    W ~ Wishart(q + 2, I / 2(q + 2))        ln(ν − q − 1) ~ N(ln(q + 1), 1.5²)        κ ~ Gamma(1, 1)

W is the typical covariance of a component, ν says how alike the components' covariances are, and κ how
close together their means lie. The constants suit standardised columns.
"""

import math

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.triangular import cholesky, invert_lower

_DF_SD = 1.5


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


def sample_root(name: str, df: Array, inverse_scale: Array) -> Array:
    q = inverse_scale.shape[-1]
    gammas = numpyro.sample(f"{name}_gammas", dist.Gamma(bartlett_shapes(df, q)).to_event())
    normals = numpyro.sample(f"{name}_normals", dist.Normal().expand((*df.shape, q, q)).to_event())
    return bartlett_root(gammas, normals, inverse_scale)


def root_sites(stream: RandomStream, name: str, root: Array, inverse_scale: Array) -> dict[str, Array]:
    """The sites of `sample_root`, given its result. It does not use the upper normals, which are drawn."""
    factor = root @ cholesky(inverse_scale)
    return {
        f"{name}_gammas": jnp.diagonal(factor, axis1=-2, axis2=-1) ** 2 / 2,
        f"{name}_normals": jnp.tril(factor, -1) + jnp.triu(stream.normal(factor.shape)),
    }


def draw_root(stream: RandomStream, df: Array, inverse_scale: Array) -> Array:
    gammas = jnp.exp(stream.log_gamma(bartlett_shapes(df, inverse_scale.shape[-1])))
    return bartlett_root(gammas, stream.normal(inverse_scale.shape), inverse_scale)


def initial(q: int) -> dict[str, Array]:
    return {"df": jnp.array(2.0 * q + 2), "strength": jnp.array(0.3)}


def sample_df_and_strength(q: int) -> dict[str, Array]:
    excess = numpyro.sample("df_excess", dist.LogNormal(math.log(q + 1), _DF_SD))
    return {"df": q + 1 + excess, "strength": numpyro.sample("mean_strength", dist.Gamma(1.0, 1.0))}


def df_and_strength_sites(hyper: dict[str, Array], q: int) -> dict[str, Array]:
    return {"df_excess": hyper["df"] - q - 1, "mean_strength": hyper["strength"]}


def update_strength(stream: RandomStream, numbers: Array, distance: Array) -> Array:
    """κ, given how many numbers the occupied means hold and the sum of their μᵀ precision μ."""
    return jnp.exp(stream.log_gamma(1 + numbers / 2)) / (1 + distance / 2)


def log_df_prior(log_excess: Array, q: int) -> Array:
    """Of ln(ν − q − 1)."""
    return -0.5 * ((log_excess - math.log(q + 1)) / _DF_SD) ** 2


def update_df(stream: RandomStream, df: Array, q: int, blocks: Array, discrepancy: Array) -> Array:
    """ν, given the number of precisions and the sum of their tr(W precision) − ln|W precision|."""

    def log_density(log_excess: Array) -> Array:
        half = (q + 1 + jnp.exp(log_excess)) / 2
        prior = log_df_prior(log_excess, q)
        return prior + blocks * (q * half * jnp.log(half) - log_multigamma(half, q)) - half * discrepancy

    return q + 1 + jnp.exp(stream.grid_step(log_density, jnp.log(df - q - 1)))
