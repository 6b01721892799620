"""Plots that compare rows with a count model, for a mixture or a regression."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._tables.row_labels import check_same_order
from bmmjax.betabinom.inference import observations
from bmmjax.betabinom.inference.population import Population
from bmmjax.plots import style

_MOST_BINS, _ROWS_PER_BIN = 12, 8
_LIMIT_POINTS, _SIMULATED = 40, 20_000
_MOST_NAMED = 8


class FittedRows(NamedTuple):
    """The rows that a model was fitted to, with the distribution that it gives the rate of each."""

    h: NDArray
    n: NDArray
    frequency: NDArray
    population: Population
    covariates: pd.DataFrame

    def residuals(self, chosen: NDArray, seeds: Any = (0,)) -> NDArray:
        """(seeds, chosen rows)"""
        distinct, position = np.unique(chosen, return_inverse=True)
        rows = self.population.of_rows(distinct), self.h[distinct], self.n[distinct]
        probabilities = observations.count_probabilities_in_blocks(*rows)[position]
        return np.array([observations.quantile_residuals(probabilities, seed) for seed in seeds])

    def evenly_spaced(self, most: int) -> NDArray:
        """Rows with trials, each repeated as often as its weight says, or a like share of them."""
        running = np.cumsum(self.frequency * (self.n > 0))
        if running[-1] == 0:
            raise ValueError("No observation has both trials and a weight, so there is nothing to draw.")
        size = int(np.clip(round(running[-1]), 1, most))
        return np.searchsorted(running, (np.arange(size) + 0.5) * running[-1] / size)


def mixture_rows(model: Any, h: Any, n: Any, frequency: Any, labels: Any = None) -> FittedRows:
    component, *parts = model._series.fitted_population()
    population = Population(component, *(np.broadcast_to(part, (len(h), len(part))) for part in parts))
    frame = pd.DataFrame(index=pd.RangeIndex(len(h)) if labels is None else labels)
    return FittedRows(
        h.astype(float),
        n.astype(float),
        np.ones(len(h)) if frequency is None else frequency,
        population,
        frame,
    )


def fitted_rows(model: Any) -> FittedRows:
    check_is_fitted(model)
    if not hasattr(model, "coefficients_"):
        return mixture_rows(model, *(model._rows or model._series.pairs[:3]))
    fitted = model._fitted
    population = fitted.population(fitted.regression.rows)
    return FittedRows(
        *fitted.counts[:2], fitted.counts[2], population, fitted.covariates.set_axis(fitted.labels)
    )  # type: ignore[call-arg]


def _values_of(against: Any, rows: FittedRows) -> pd.Series:
    if against is None or (isinstance(against, str) and against == "n" and "n" not in rows.covariates):
        return pd.Series(rows.n, name="trials")
    if isinstance(against, str):
        if against not in rows.covariates:
            raise ValueError(
                f"{against!r} is in none of the model's formulas. Give its values, one per fitted row."
            )
        return rows.covariates[against]
    if len(against) != len(rows.n):
        raise ValueError(
            f"against has {len(against):,} values for {len(rows.n):,} fitted rows. Give one per row."
        )
    check_same_order(rows.covariates, against, ("the fitted rows", "against"))
    return pd.Series(against, name=getattr(against, "name", None) or "covariate")


def residual_trend(model: Any, against: Any = None, *, ax: Axes | None = None) -> Axes:
    """The fitted rows' quantile residuals against their trials or a covariate, with the means of bins.

    `against` is the name of a regression's covariate, or one value per fitted row. Under a true model the
    means stay near 0 and the scatter is even.
    """
    rows = fitted_rows(model)
    values = _values_of(against, rows)
    chosen = rows.evenly_spaced(style.MOST_POINTS)
    chosen = chosen[values.notna().to_numpy()[chosen]]
    residuals, x = rows.residuals(chosen)[0], values.iloc[chosen]
    ax = style.prepare(ax, f"Residuals against {values.name}", values.name, "quantile residual")
    if x.dtype.kind in "iuf":
        places, n_bins = x.to_numpy(float), int(np.clip(len(x) // _ROWS_PER_BIN, 2, _MOST_BINS))
        edges = (
            np.unique(places) if x.nunique() <= n_bins else np.quantile(places, np.arange(1, n_bins) / n_bins)
        )
        bins, spots = np.searchsorted(edges, places), places
    else:
        bins, levels = pd.factorize(x, sort=True)
        places, spots = bins, bins + np.random.default_rng(0).uniform(-0.2, 0.2, len(bins))
        ax.set_xticks(np.arange(len(levels)), [style.as_label(level, 16) for level in levels], **style.PLAIN)
    groups = pd.DataFrame({"place": places, "residual": residuals}).groupby(bins)
    ax.axhline(0, color=style.GREY, linestyle="--", linewidth=1)
    ax.scatter(spots, residuals, color=style.GREY, **style.dots(len(x)))
    means = ax.errorbar(
        groups["place"].median(),
        groups["residual"].mean(),
        1.96 / np.sqrt(groups.size()),
        color=style.colour(5),
        fmt="D",
        markersize=5,
        capsize=3,
    )
    if places.min() > 0 and places.max() > 30 * places.min():
        ax.set_xscale("log")
        style.plain_numbers(ax.xaxis)
    style.legend(ax, [(means[0], "mean, with its 95% interval")])
    return ax


def _limits(rows: FittedRows, centre: NDArray, trials: NDArray) -> NDArray:
    """The 0.1%, 2.5%, 97.5% and 99.9% points of h/n − `centre` for rows like these, at each of `trials`."""
    generator = np.random.default_rng(0)
    chosen = generator.choice(len(centre), _SIMULATED, p=rows.frequency / rows.frequency.sum())
    _, weights, alpha, beta = rows.population.of_rows(chosen)
    component = (
        np.arange(_SIMULATED),
        (weights.cumsum(axis=1)[:, :-1] < generator.random((_SIMULATED, 1))).sum(axis=1),
    )
    counts = generator.binomial(trials[:, None], generator.beta(alpha[component], beta[component]))
    # Each count is smeared over its unit, so that the limits are smooth in the number of trials.
    rates = np.clip((counts + generator.uniform(-0.5, 0.5, _SIMULATED)) / trials[:, None], 0, 1)
    return np.quantile(rates - centre[chosen], [0.001, 0.025, 0.975, 0.999], axis=1)


def funnel(model: Any, threshold: Any = None, fdr: float = 0.05, *, ax: Axes | None = None) -> Axes:
    """Raw rates against trials, with the model's limits and the rows that `league_table` flags.

    For a regression with covariates, each row's predicted rate is subtracted.
    """
    rows, table = fitted_rows(model), model.league_table(threshold, fdr=fdr)
    rows.evenly_spaced(1)  # refuses a fit without trials
    expected = rows.population.moments()[0]
    is_adjusted = np.ptp(expected) > 1e-12
    centre = expected * is_adjusted
    shown = np.flatnonzero(rows.n > 0)
    n, y, is_flagged = (
        rows.n[shown],
        rows.h[shown] / rows.n[shown] - centre[shown],
        table["flagged"].to_numpy()[shown],
    )
    trials = np.unique(np.rint(np.geomspace(max(n.min() / 1.1, 1), n.max() * 1.1, _LIMIT_POINTS))).astype(
        np.int64
    )
    far_low, low, high, far_high = _limits(rows, centre, trials)

    ax = style.prepare(
        ax,
        "Funnel",
        "trials",
        "raw rate − predicted rate" if is_adjusted else "raw rate (successes / trials)",
    )
    outer = ax.fill_between(trials, far_low, far_high, color=style.LIGHT_GREY, alpha=0.4, linewidth=0)
    inner = ax.fill_between(trials, low, high, color=style.LIGHT_GREY, linewidth=0)
    ax.axhline(expected[0] - centre[0], color=style.GREY, linewidth=1)
    entries: list[tuple[Any, str]] = [(inner, "95% of rows"), (outer, "99.8% of rows")]
    if np.ndim(threshold) == 0 and threshold is not None and not is_adjusted:
        entries.append(
            (ax.axhline(threshold, color=style.DARK_GREY, linestyle="--", linewidth=1), "threshold")
        )
    look = style.dots(len(n))
    ax.scatter(n[~is_flagged], y[~is_flagged], color=style.colour(0), **look)
    flagged = ax.scatter(n[is_flagged], y[is_flagged], color=style.colour(5), marker="^", **look)
    ax.set_xscale("log")
    style.plain_numbers(ax.xaxis)
    named = np.argsort(-table["prob_above"].to_numpy()[shown], kind="stable")[
        : min(is_flagged.sum(), _MOST_NAMED)
    ]
    style.name_points(ax, n[named], y[named], table.index[shown[named]].tolist())
    style.legend(ax, [*entries, (flagged, f"flagged at {100 * fdr:g}% FDR ({is_flagged.sum():,})")])
    return ax
