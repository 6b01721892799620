"""The estimator for one series of counts."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bmmjax.estimators import count_options as options
from bmmjax.estimators.count_input import NamedSeries, one_series
from bmmjax.estimators.many import fit_best


class BetaBinomialMixture(BaseEstimator):
    """A mixture of beta-binomials for h successes in n trials, fitted by maximum likelihood.

    p(h | n) = Σ_k w_k BetaBinomial(h | n, α_k, β_k)

    Args:
        n_components: K, from 1 to 16, or "auto" for the model with the lowest BIC.
        family: "beta-binomial", or "binomial" for components without overdispersion. With "auto", the
            first also considers its binomial special cases.
        max_components: the largest K that "auto" tries.
        optimizer: any optax optimiser. The default is `betabinom.newton()`. A pickled model keeps its
            fit but not its optimiser.
        n_starts: starting points for each way of adding a component. The default suits the data.
        max_iter: steps from one start: by default 300, or 5,000 with an `optimizer`.
        tol: stop when a Newton step would gain less than this many nats.
        random_state: the seed of the random starts, and of everything that is simulated later.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.

    Attributes:
        weights_, mean_, overdispersion_, alpha_, beta_: (K,) arrays in the order of the means, always
            finite. The overdispersion is 1 / (1 + α + β).
        boundary_: for each component "interior", "binomial", "zero", "all", "empty" or "single".
        log_likelihood_: at these parameters, binomial coefficients included.
        n_components_, family_: the model, which "auto" chooses.
        converged_, n_iter_, n_observations_: the last counts the rows that have trials, by weight.

    >>> model = BetaBinomialMixture(n_components=2).fit([0, 1, 0, 2, 17, 19, 18, 16], 20)
    >>> model.weights_.round(2).tolist(), model.mean_.round(2).tolist()
    ([0.5, 0.5], [0.04, 0.87])

    Reference: J. D. M. Rennie, "A Bayesian 2-Mixture Model" (2005).
    """

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        family: str = "beta-binomial",
        max_components: int = 3,
        optimizer: Any = None,
        n_starts: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.max_components = max_components
        self.optimizer = optimizer
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        # An optax optimiser is a pair of closures, which pickle cannot store.
        return {**super().__getstate__(), "optimizer": None}

    def fit(self, h: Any, n: Any, sample_weight: Any = None) -> Self:
        """Fit to `h` successes in `n` trials. A row with `sample_weight` 3 counts as three rows."""
        models = options.candidate_models(self.n_components, self.family, self.max_components)
        settings = options.make_settings(
            self.random_state, self.progress, self.optimizer, self.n_starts, self.max_iter, self.tol
        )
        series = one_series(h, n, sample_weight)
        fits = fit_best(NamedSeries(series, None), models, settings)
        self.weights_, self.mean_, self.overdispersion_ = fits.weights[0], fits.mean[0], fits.overdispersion[0]
        self.alpha_, self.beta_, self.boundary_ = fits.alpha[0], fits.beta[0], fits.boundary[0]
        self.n_components_, self.family_ = int(fits.n_components[0]), str(fits.family[0])
        self.log_likelihood_, self.n_observations_ = float(fits.log_likelihood[0]), float(fits.n_observations[0])
        self.converged_, self.n_iter_ = bool(fits.converged[0]), int(fits.n_iter[0])
        self._fits, self._cells, self._seed = fits, series.cells, settings.seed
        return self

    def summary(self) -> pd.DataFrame:
        """One row a component."""
        check_is_fitted(self)
        return self._fits.components(0)
