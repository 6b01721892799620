"""Gamma and Dirichlet variables as numpyro sample sites, which the kernels and the weight priors share."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from bmmjax._numerics.random_stream import RandomStream

_SMALLEST_SHAPE = 1e-12


def sample_log_gamma(name: str, shape_parameter: Array) -> Array:
    """The logarithm of Gamma(a, 1) variables, as ln Gamma(a + 1) − Exponential / a.

    A small a would underflow a plain Gamma, and make its logarithm too wide for NUTS.
    """
    boosted = numpyro.sample(f"{name}_gammas", dist.Gamma(shape_parameter + 1).to_event())
    decay = numpyro.sample(f"{name}_decays", dist.Exponential().expand(shape_parameter.shape).to_event())
    return jnp.log(boosted) - decay / jnp.maximum(shape_parameter, _SMALLEST_SHAPE)


def log_gamma_sites(
    stream: RandomStream, name: str, shape_parameter: Array, value: Array
) -> dict[str, Array]:
    """The sites of `sample_log_gamma`, drawn given its result.

    The Gamma(a + 1) variable is the Gamma(a) variable plus an independent exponential one.
    """
    excess = jnp.finfo(value.dtype).tiny - jnp.log(stream.uniform(value.shape))
    decay = shape_parameter * jax.nn.softplus(jnp.log(excess) - value)
    # Below the smallest shape the variable is as good as 0, and the site keeps its prior.
    decay = jnp.where(shape_parameter < _SMALLEST_SHAPE, -jnp.log(stream.uniform(value.shape)), decay)
    return {f"{name}_gammas": jnp.exp(value) + excess, f"{name}_decays": decay}


def dirichlet_sites(stream: RandomStream, name: str, shapes: Array, log_shares: Array) -> dict[str, Array]:
    """The sites of `sample_log_gamma`, drawn given the shares of its results along the last axis."""
    # The sum of the Gamma variables is independent of their shares. The floor keeps the shares' digits.
    log_total = jnp.maximum(stream.log_gamma(shapes.sum(-1, keepdims=True)), -1e3)
    return log_gamma_sites(stream, name, shapes, log_shares + log_total)
