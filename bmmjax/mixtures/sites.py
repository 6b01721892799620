"""A numpyro sample statement that the kernels and the weight priors share."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array


def sample_log_gamma(name: str, shape_parameter: Array) -> Array:
    """The logarithm of Gamma(a, 1) variables, as ln Gamma(a + 1) − Exponential / a.

    A small a would underflow a plain Gamma, and make its logarithm too wide for NUTS.
    """
    boosted = numpyro.sample(f"{name}_gammas", dist.Gamma(shape_parameter + 1).to_event())
    decay = numpyro.sample(f"{name}_decays", dist.Exponential().expand(shape_parameter.shape).to_event())
    return jnp.log(boosted) - decay / jnp.maximum(shape_parameter, 1e-12)
