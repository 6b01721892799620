"""Dynamic clustering for numpyro: the telescopic hierarchical Dirichlet process, and its Gibbs sampler."""

from bmmjax.dynamic.mcmc import Gibbs
from bmmjax.dynamic.model import telescopic_model
from bmmjax.dynamic.prior import Telescopic, tie_probabilities

__all__ = ["Gibbs", "Telescopic", "telescopic_model", "tie_probabilities"]
