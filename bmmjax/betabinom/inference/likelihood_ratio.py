"""Is a larger model needed? A likelihood-ratio test that is valid on the boundary."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime.devices import using
from bmmjax._runtime.options import whole_number
from bmmjax.betabinom import count_options as options
from bmmjax.betabinom.count_input import many_series
from bmmjax.betabinom.inference.bootstrap import bootstrap
from bmmjax.betabinom.results import Model

MAX_REPLICATES = 1_000_000


def _hypotheses(n_components: Any, family: str, against: str) -> tuple[Model, Model]:
    model = options.make_model(n_components, family)
    if against == "overdispersion":
        return model._replace(overdispersed=False), model._replace(overdispersed=True)
    if against == "more components":
        size = whole_number(n_components, "n_components", options.MAX_COMPONENTS - 1)
        return model, model._replace(n_components=size + 1)
    raise ValueError(f"against is {against!r}, but must be 'more components' or 'overdispersion'.")


def q_values(p_values: NDArray, was_tested: NDArray) -> NDArray:
    from scipy.stats import false_discovery_control

    adjusted = np.ones_like(p_values)
    adjusted[was_tested] = false_discovery_control(p_values[was_tested])
    return adjusted


def likelihood_ratio_test(
    h: Any,
    n: Any,
    n_components: int = 1,
    *,
    against: str = "more components",
    family: str = "beta-binomial",
    n_replicates: int = 999,
    by: Any = None,
    sample_weight: Any = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
) -> pd.Series | pd.DataFrame:
    """Test a mixture against a larger one, by the parametric bootstrap.

    Both null hypotheses lie on the boundary of the larger model, where χ² tables are wrong. The
    statistic 2(ℓ₁ − ℓ₀) is instead ranked among those of data simulated from the fitted null.

    Args:
        h, n, by, sample_weight: one series, or many as for `fit_many`.
        n_components: K under the null hypothesis.
        against: "more components" tests K against K + 1 components of `family`. "overdispersion"
            tests K binomials against K beta-binomials.
        n_replicates: simulated data sets per series. The smallest p-value is 1 / (n_replicates + 1).
            Among many series, one stops as soon as 20 replicates reach its statistic.

    Returns:
        `statistic`, `p_value`, `n_replicates` used, `log_likelihood_null` and
        `log_likelihood_alternative`: a pandas Series for one series. For many it is a frame with one
        row per series, which adds the Benjamini–Hochberg `q_value` among the series that have trials.

    >>> test = likelihood_ratio_test([0, 1, 0, 2, 17, 19, 18, 16], 20, against="overdispersion")
    >>> float(test.p_value)
    0.001
    """
    null, alternative = _hypotheses(n_components, family, against)
    n_replicates = whole_number(n_replicates, "n_replicates", MAX_REPLICATES)
    settings = options.make_settings(random_state, progress)
    source, names = many_series(h, n, sample_weight, by)
    with using(device):
        outcome = bootstrap(source, null, alternative, n_replicates, len(source.listed_sizes) > 1, settings)
    options.warn_if_unconverged(outcome.null.converged & outcome.alternative.converged)
    table = pd.DataFrame(
        {
            "statistic": outcome.statistic,
            "p_value": outcome.p_value,
            "q_value": q_values(outcome.p_value, outcome.null.observations > 0),
            "n_replicates": outcome.replicates,
            "log_likelihood_null": outcome.null.log_likelihood,
            "log_likelihood_alternative": outcome.alternative.log_likelihood,
        },
        index=names,
    )
    return table.drop(columns="q_value").iloc[0].rename(None) if names is None else table
