"""Bayesian mixture models in JAX. Names load on first use, so that importing the package is quick."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bmmjax import betabinom as betabinom
    from bmmjax import dynamic as dynamic
    from bmmjax import mixtures as mixtures
    from bmmjax import partitions as partitions
    from bmmjax import plots as plots
    from bmmjax._persistence.models import load as load
    from bmmjax._persistence.models import save as save
    from bmmjax._runtime.compilation import enable_compilation_cache as enable_compilation_cache
    from bmmjax._tables.encoding import UnseenValueWarning as UnseenValueWarning
    from bmmjax.betabinom.estimator import BetaBinomialMixture as BetaBinomialMixture
    from bmmjax.betabinom.inference.likelihood_ratio import likelihood_ratio_test as likelihood_ratio_test
    from bmmjax.betabinom.many import compare_models as compare_models
    from bmmjax.betabinom.many import fit_many as fit_many
    from bmmjax.betabinom.mixture_fits import MixtureFits as MixtureFits
    from bmmjax.betabinom.regression.estimator import BetaBinomialRegression as BetaBinomialRegression
    from bmmjax.betabinom.regression.many import regress_many as regress_many
    from bmmjax.betabinom.scores.variants import score_variants as score_variants
    from bmmjax.betabinom.scores.words import score_words as score_words
    from bmmjax.classifier.estimator import DPMixtureClassifier as DPMixtureClassifier
    from bmmjax.clones.estimator import DPCountMixture as DPCountMixture
    from bmmjax.dynamic.estimator import DynamicClustering as DynamicClustering
    from bmmjax.mixtures.estimator import DPMixture as DPMixture
    from bmmjax.mixtures.regressor import DPMixtureRegressor as DPMixtureRegressor

__version__ = "0.1.0"

_SUBPACKAGES = ("betabinom", "dynamic", "mixtures", "partitions", "plots")
_HOMES = {
    "BetaBinomialMixture": "betabinom.estimator",
    "BetaBinomialRegression": "betabinom.regression.estimator",
    "DPCountMixture": "clones.estimator",
    "DPMixture": "mixtures.estimator",
    "DPMixtureClassifier": "classifier.estimator",
    "DPMixtureRegressor": "mixtures.regressor",
    "DynamicClustering": "dynamic.estimator",
    "MixtureFits": "betabinom.mixture_fits",
    "UnseenValueWarning": "_tables.encoding",
    "compare_models": "betabinom.many",
    "enable_compilation_cache": "_runtime.compilation",
    "fit_many": "betabinom.many",
    "likelihood_ratio_test": "betabinom.inference.likelihood_ratio",
    "load": "_persistence.models",
    "regress_many": "betabinom.regression.many",
    "save": "_persistence.models",
    "score_variants": "betabinom.scores.variants",
    "score_words": "betabinom.scores.words",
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
