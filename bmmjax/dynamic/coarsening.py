"""How much to blur a panel whose subjects each keep a level of their own. NumPy.

The model takes a subject's visits to be independent within a cluster. Where they are not, every visit repeats
the evidence for a narrower cluster, and a continuum is cut into ever more pieces, differently in each chain.
As cell variance, the part of the spread that lasts from visit to visit removes the gain from those cuts.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

_LEAST_CORRELATION, _FEWEST_PAIRS = 0.3, 30


def _residuals(x: NDArray, labels: NDArray) -> NDArray:
    """Of one (times, subjects) column, from the mean of each visit's cluster."""
    cells, seen = labels + (int(labels.max()) + 1) * np.arange(len(x))[:, None], ~np.isnan(x)
    sums, counts = (np.bincount(cells.ravel(), terms.ravel()) for terms in (np.where(seen, x, 0), seen))
    return x - (sums / np.maximum(counts, 1))[cells]


def lasting_variance(x: NDArray, label_draws: NDArray) -> float:
    """The covariance of consecutive residuals of a (times, subjects) column, or 0 if they hardly correlate.

    Signs and medians stand in for moments, which outliers would set.
    """
    residuals = np.array([_residuals(x, labels) for labels in label_draws])
    signs = np.sign(residuals[:, 1:] * residuals[:, :-1])
    if np.isfinite(signs[0]).sum() < _FEWEST_PAIRS:
        return 0.0
    correlation = np.sin(np.pi / 2 * np.nanmean(signs))
    spread = np.nanmedian(np.abs(residuals)) / norm.ppf(0.75)
    return float(correlation * spread**2) if correlation > _LEAST_CORRELATION else 0.0
