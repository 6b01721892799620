"""Which variants split cells into groups with different allele frequencies."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime.options import whole_number
from bmmjax._tables.row_labels import check_same_order
from bmmjax.betabinom.count_checks import Names
from bmmjax.betabinom.count_input import Axes, as_matrix, paired_trials
from bmmjax.betabinom.scores.four_models import FourModels, fit_four_models, gain

# The usual mark of very strong evidence. Without it, a knee in pure noise would pass variants.
_LOWEST_CUTOFF = 10.0
# Scores above both this and Tukey's fence pass in any case, and would flatten the curve.
_OUTLYING = 1e4


def knee(delta_bic: NDArray) -> float:
    """Where the sorted scores turn upward: the one furthest below the line from the lowest to the highest."""
    curve = np.sort(np.maximum(delta_bic, 0))
    if not curve.any():
        return 0.0
    lower, upper = np.quantile(curve[curve > 0], [0.25, 0.75])
    curve = curve[curve <= max(_OUTLYING, upper + 1.5 * (upper - lower))]
    return (
        float(curve[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])
        if len(curve) > 2
        else 0.0
    )


def _columns(models: FourModels) -> dict[str, NDArray]:
    cells = models.one_binomial.observations
    log_cells = np.log(np.where(cells > 0, cells, np.nan))
    pair = models.two_binomials.components
    # Of two equal groups, the one with more of the alternative allele counts as the minor one.
    minor, variant = (pair.weights[:, 1] <= pair.weights[:, 0] + 1e-4).astype(int), np.arange(len(cells))
    return {
        "n_cells": cells.astype(int),
        "delta_bic": 2 * gain(models.two_binomials, models.one_binomial) - 2 * log_cells,
        "delta_bic_beta_binomial": 2 * gain(models.two_beta_binomials, models.one_beta_binomial)
        - 3 * log_cells,
        "best_model": np.where(cells > 0, models.best_by_bic(), "none"),
        # Rounding lets exactly two cells count as two.
        "minor_cells": np.round(pair.weights[variant, minor] * cells, 2),
        "minor_rate": np.where(pair.weights[variant, minor] * cells > 0, pair.mean[variant, minor], np.nan),
        "major_rate": np.where(cells > 0, pair.mean[variant, 1 - minor], np.nan),
    }


def score_variants(
    ad: Any,
    dp: Any,
    variants: Any = None,
    *,
    min_depth: int = 10,
    min_cells: int = 2,
    cutoff: float | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
    origin: int = 0,
) -> pd.DataFrame:
    """Screen variants for those that mark groups of cells, as MQuad does (Kwok et al., 2022).

    Args:
        ad, dp: alternative-allele counts and depths, variants × cells, dense or sparse.
        variants: the name of each row.
        min_depth: a cell counts for a variant when it has this many reads there.
        min_cells: the fewest cells in the minor component of a variant that passes.
        cutoff: the `delta_bic` that a variant must exceed. The default is the knee of the sorted
            scores, and at least 10. The frame keeps it as `attrs["cutoff"]`.
        origin: the number of the first row and cell, in default names and in errors.

    Returns:
        One row per variant, in the order of the rows. With N cells and ℓ a maximised log-likelihood:

        variant, n_cells            the name, and N. A variant with N = 0 has NaN scores.
        delta_bic                   2(ℓ(two binomials) − ℓ(one binomial)) − 2 ln N
        delta_bic_beta_binomial     2(ℓ(two beta-binomials) − ℓ(one beta-binomial)) − 3 ln N
        best_model                  the one of those four models with the lowest BIC
        minor_cells                 N times the smaller weight of the two binomials
        minor_rate, major_rate      their allele frequencies
        passed                      delta_bic > cutoff and minor_cells ≥ min_cells

    >>> ad = [[0, 1, 0, 45, 50, 0], [2, 1, 2, 3, 2, 1]]
    >>> score_variants(ad, np.full((2, 6), 100), ["clonal", "noise"]).passed.tolist()
    [True, False]
    """
    min_depth = whole_number(min_depth, "min_depth")
    min_cells = whole_number(min_cells, "min_cells", smallest=0)
    if cutoff is not None and not (isinstance(cutoff, numbers.Real) and np.isfinite(cutoff)):
        raise ValueError(f"cutoff is {cutoff!r}, but must be a finite number, or None for the knee.")
    check_same_order(ad, dp, ("ad", "dp"))
    successes, trials = as_matrix(ad, "AD", transpose=True), as_matrix(dp, "DP", transpose=True)
    if successes.shape != trials.shape:
        raise ValueError(
            f"AD has shape {successes.shape[::-1]} and DP has shape {trials.shape[::-1]}. "
            "Both must be variants × cells, from the same run."
        )
    if variants is None:
        variants = ad.index if isinstance(ad, pd.DataFrame) else np.arange(trials.shape[1]) + origin
    if np.shape(variants) != trials.shape[1:]:
        raise ValueError(
            f"There are {np.size(variants):,} variant names for {trials.shape[1]:,} rows. "
            "Give one name per row, in matrices of variants × cells."
        )
    source = paired_trials(successes, trials, Names("AD", "DP"), Axes("cell", "variant", origin), min_depth)
    if (deepest := trials.max()) < min_depth:
        raise ValueError(
            f"No cell reaches the minimum depth of {min_depth} at any variant: the deepest has {deepest:.0f} "
            "reads. Lower the minimum depth."
        )

    table = pd.DataFrame(
        {"variant": np.asarray(variants), **_columns(fit_four_models(source, random_state, progress, device))}
    )
    if cutoff is None:
        cutoff = max(_LOWEST_CUTOFF, knee(table["delta_bic"].dropna().to_numpy()))
    table["passed"] = (table["delta_bic"] > cutoff) & (table["minor_cells"] >= min_cells)
    table.attrs["cutoff"] = float(cutoff)
    return table
