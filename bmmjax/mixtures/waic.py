"""The widely applicable information criterion."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp


def waic_terms(log_densities: NDArray) -> tuple[NDArray, NDArray]:
    """From (draws, cases): each case's log of its mean density, and the variance of its log-density."""
    return logsumexp(log_densities, axis=0) - np.log(len(log_densities)), log_densities.var(axis=0, ddof=1)


def waic_table(fit: NDArray, penalty: NDArray) -> pd.Series:
    elpd = fit - penalty
    error = np.sqrt(len(elpd) * elpd.var())
    return pd.Series(
        {"waic": -2 * elpd.sum(), "elpd": elpd.sum(), "standard_error": error, "p_waic": penalty.sum()}
    )
