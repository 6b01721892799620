"""The four models behind every score: one or two components, with or without overdispersion."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.devices import using
from bmmjax.betabinom import count_options as options
from bmmjax.betabinom.fitting.blocks import SeriesSource, fit_series
from bmmjax.betabinom.fitting.selection import criteria
from bmmjax.betabinom.results import Fits, Model

_MODELS = options.models_within(Model(2))
_NAMES = np.array(["1 binomial", "2 binomials", "1 beta-binomial", "2 beta-binomials"])


class FourModels(NamedTuple):
    one_binomial: Fits
    two_binomials: Fits
    one_beta_binomial: Fits
    two_beta_binomials: Fits

    def best_by_bic(self) -> NDArray:
        return _NAMES[np.argmin([criteria(*pair).bic for pair in zip(_MODELS, self, strict=True)], axis=0)]


def fit_four_models(
    source: SeriesSource, random_state: Any, progress: bool | None, device: Any
) -> FourModels:
    with using(device):
        models = FourModels(
            *fit_series(source, _MODELS, options.make_settings(random_state, progress)).values()
        )
    options.warn_if_unconverged(np.all([fits.converged for fits in models], axis=0))
    return models


def gain(larger: Fits, smaller: Fits) -> NDArray:
    """The log-likelihood ratio of nested models, which only rounding could make negative."""
    return np.maximum(larger.log_likelihood - smaller.log_likelihood, 0)
