"""The differentiable core of the beta-binomial mixture.

JAX in, JAX out. Everything here follows the caller's precision, and the likelihood works under `jit`,
`vmap`, `grad`, `jacfwd` and `hessian`.
"""

from bmmjax.betabinom.gradient_check import GradientReport, check_gradient
from bmmjax.betabinom.likelihood import Params, gradient, log_likelihood, mixture_log_pmf
from bmmjax.betabinom.newton_method import NewtonState, newton
from bmmjax.betabinom.pmf import log_pmf

__all__ = [
    "GradientReport",
    "NewtonState",
    "Params",
    "check_gradient",
    "gradient",
    "log_likelihood",
    "log_pmf",
    "mixture_log_pmf",
    "newton",
]
