"""The differentiable core of the beta-binomial mixture.

JAX in, JAX out. Everything here follows the caller's precision, and the likelihood works under `jit`,
`vmap`, `grad`, `jacfwd` and `hessian`.
"""

from typing import TYPE_CHECKING, Any

from bmmjax.betabinom.gradient_check import GradientReport, check_gradient
from bmmjax.betabinom.likelihood import Params, gradient, log_likelihood, mixture_log_pmf
from bmmjax.betabinom.newton_method import NewtonState, newton
from bmmjax.betabinom.pmf import log_pmf, logit_log_pmf

if TYPE_CHECKING:
    from bmmjax.betabinom.bayes import LogitBetaBinomial, MixtureDistribution, mixture_model

__all__ = [
    "GradientReport",
    "LogitBetaBinomial",
    "MixtureDistribution",
    "NewtonState",
    "Params",
    "check_gradient",
    "gradient",
    "log_likelihood",
    "log_pmf",
    "logit_log_pmf",
    "mixture_log_pmf",
    "mixture_model",
    "newton",
]


def __getattr__(name: str) -> Any:
    # numpyro is slow to import, and fitting does not need it.
    if name in ("LogitBetaBinomial", "MixtureDistribution", "mixture_model"):
        from bmmjax.betabinom import bayes

        return getattr(bayes, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
