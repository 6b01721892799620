"""Dirichlet-process mixtures for numpyro: kernels, weight priors, the model and its Gibbs sampler."""

from bmmjax.mixtures.classes import OneMixtureAClass
from bmmjax.mixtures.kernels.adaptive import AdaptiveStudent
from bmmjax.mixtures.kernels.base import Block, ConjugateKernel, Kernel
from bmmjax.mixtures.kernels.beta_binomial import BetaBinomial
from bmmjax.mixtures.kernels.categorical import Categorical
from bmmjax.mixtures.kernels.full import FullNormal
from bmmjax.mixtures.kernels.independent import DiagonalNormal, KnownVarianceNormal
from bmmjax.mixtures.kernels.product import Product
from bmmjax.mixtures.kernels.student import DiagonalStudent, FullStudent
from bmmjax.mixtures.mcmc import Gibbs
from bmmjax.mixtures.models import classifier_model, mixture_model
from bmmjax.mixtures.priors.base import WeightPrior
from bmmjax.mixtures.priors.dirichlet import DirichletProcess, FiniteMixture, MixtureOfFiniteMixtures
from bmmjax.mixtures.priors.hierarchical import HierarchicalDirichletProcess
from bmmjax.mixtures.priors.pitman_yor import PitmanYor

__all__ = [
    "AdaptiveStudent",
    "BetaBinomial",
    "Block",
    "Categorical",
    "ConjugateKernel",
    "DiagonalNormal",
    "DiagonalStudent",
    "DirichletProcess",
    "FiniteMixture",
    "FullNormal",
    "FullStudent",
    "Gibbs",
    "HierarchicalDirichletProcess",
    "Kernel",
    "KnownVarianceNormal",
    "MixtureOfFiniteMixtures",
    "OneMixtureAClass",
    "PitmanYor",
    "Product",
    "WeightPrior",
    "classifier_model",
    "mixture_model",
]
