"""Bayesian mixture models in JAX. Names load on first use, so that importing the package is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bmmjax import betabinom as betabinom
    from bmmjax import dynamic as dynamic
    from bmmjax import mixtures as mixtures
    from bmmjax import partitions as partitions
    from bmmjax import plots as plots
    from bmmjax.estimators.beta_binomial import BetaBinomialMixture as BetaBinomialMixture
    from bmmjax.estimators.dp_classifier import DPMixtureClassifier as DPMixtureClassifier
    from bmmjax.estimators.dp_mixture import DPMixture as DPMixture
    from bmmjax.estimators.dp_regressor import DPMixtureRegressor as DPMixtureRegressor
    from bmmjax.estimators.dynamic_clustering import DynamicClustering as DynamicClustering
    from bmmjax.estimators.likelihood_ratio import likelihood_ratio_test as likelihood_ratio_test
    from bmmjax.estimators.many import compare_models as compare_models
    from bmmjax.estimators.many import fit_many as fit_many
    from bmmjax.estimators.mixture_fits import MixtureFits as MixtureFits
    from bmmjax.io.models import load as load
    from bmmjax.io.models import save as save
    from bmmjax.numerics.compilation import enable_compilation_cache as enable_compilation_cache
    from bmmjax.scores.variants import score_variants as score_variants
    from bmmjax.scores.words import score_words as score_words

__version__ = "0.1.0"

_SUBPACKAGES = ("betabinom", "dynamic", "mixtures", "partitions", "plots")
_HOMES = {
    "BetaBinomialMixture": "estimators.beta_binomial",
    "DPMixture": "estimators.dp_mixture",
    "DPMixtureClassifier": "estimators.dp_classifier",
    "DPMixtureRegressor": "estimators.dp_regressor",
    "DynamicClustering": "estimators.dynamic_clustering",
    "MixtureFits": "estimators.mixture_fits",
    "compare_models": "estimators.many",
    "enable_compilation_cache": "numerics.compilation",
    "fit_many": "estimators.many",
    "likelihood_ratio_test": "estimators.likelihood_ratio",
    "load": "io.models",
    "save": "io.models",
    "score_variants": "scores.variants",
    "score_words": "scores.words",
}
__all__ = [*_SUBPACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"bmmjax.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"bmmjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bmmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
