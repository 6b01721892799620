"""Blurring a panel whose chains disagree because its subjects each keep a personal level.

The model takes a subject's visits to be independent within a cluster. Where they are not, every visit repeats
the evidence for a narrower cluster, and a continuum is cut into ever more pieces, differently in each chain.
Adding the variance that lasts from visit to visit to the rounding variance removes the gain from those cuts.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

from bmmjax._runtime import processes
from bmmjax.dynamic.gibbs import PanelSampler
from bmmjax.dynamic.panel import make_panel
from bmmjax.mixtures.chains import Plan, run_gibbs
from bmmjax.mixtures.draws import Run

_LEAST_CORRELATION, _FEWEST_PAIRS = 0.3, 30


def _residuals(x: NDArray, labels: NDArray) -> NDArray:
    """Of one (times, subjects) column, from the mean of each visit's cluster."""
    clusters, seen = labels + (int(labels.max()) + 1) * np.arange(len(x))[:, None], ~np.isnan(x)
    sums, counts = (np.bincount(clusters.ravel(), values.ravel()) for values in (np.where(seen, x, 0), seen))
    return x - (sums / np.maximum(counts, 1))[clusters]


def lasting_variance(x: NDArray, label_draws: NDArray) -> float:
    """The covariance of consecutive residuals of a (times, subjects) column, or 0 if they hardly correlate.

    Signs and medians stand in for moments, which outliers would set.
    """
    residuals = np.array([_residuals(x, labels) for labels in label_draws])
    signs = np.sign(residuals[:, 1:] * residuals[:, :-1])
    if np.isfinite(signs[0]).sum() < _FEWEST_PAIRS:
        return 0.0
    correlation = np.sin(np.pi / 2 * np.nanmean(signs))
    deviation = np.nanmedian(np.abs(residuals)) / norm.ppf(0.75)
    return float(correlation * deviation**2) if correlation > _LEAST_CORRELATION else 0.0


def run_coarsened(
    x: NDArray, rounding_variance: NDArray, n_blurred: int, sampler: PanelSampler, plan: Plan
) -> tuple[Run, NDArray]:
    """The run, and the variance that was added to each of the first `n_blurred` columns."""
    run = run_gibbs(make_panel(x, rounding_variance), sampler, plan._replace(patient=not n_blurred))
    blur = np.zeros(x.shape[2])
    if run.diagnostics.partitions_agree or not n_blurred:
        return run, blur
    labels = run.draws.labels[:, -1][..., processes.local_part(len(x))]
    blur[:n_blurred] = np.mean(
        processes.gather([lasting_variance(column, labels) for column in x.T[:n_blurred]]), 0
    )
    if not blur.any() and 2 * run.sweeps > plan.max_sweeps:
        return run, blur
    plan = plan._replace(n_sweeps=min(2 * run.sweeps, plan.max_sweeps))
    return run_gibbs(make_panel(x, rounding_variance + blur), run.sampler, plan), blur
