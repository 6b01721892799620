"""Plots of count mixtures. Without `h` and `n` they show the data that the model was fitted to."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri
from sklearn.utils.validation import check_is_fitted

from bmmjax.betabinom.count_input import one_series
from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.estimator import BetaBinomialMixture
from bmmjax.betabinom.mixture_fits import MixtureFits
from bmmjax.plots import style
from bmmjax.plots.count_rows import fitted_rows, mixture_rows

_SIMULATED = 400_000
_RANDOMISATIONS = 5
_MOST_BARS = 50
_MOST_NAMED_SERIES = 30


def _pairs(model: BetaBinomialMixture, h: Any, n: Any, sample_weight: Any) -> CountPairs:
    check_is_fitted(model)
    if (h is None) != (n is None):
        raise ValueError("h and n go together. Give both, or neither for the data of the fit.")
    pairs = model._series.pairs if h is None else one_series(h, n, sample_weight).pairs
    if not len(pairs.trials):
        raise ValueError("No observation has both trials and a weight, so there is nothing to draw.")
    return pairs


def _rate_edges(pairs: CountPairs) -> NDArray:
    """Bins over all but the rarest rates. With equal trials, each bin holds equally many counts."""
    rates = pairs.successes / pairs.trials
    low, high = np.quantile(rates, [0.001, 0.999], weights=pairs.frequency, method="inverted_cdf")
    low, high = (low, high) if high > low else (rates.min(), rates.max())
    margin = 0.08 * (high - low) or 2 / pairs.trials.min()
    low, high = max(low - margin, 0), min(high + margin, 1)
    bars = int(np.clip(1.5 * np.sqrt(pairs.frequency.sum()), 8, _MOST_BARS))
    if np.ptp(trials := pairs.trials):
        # Rates such as 1/4 must not fall on an edge, where rounding would choose their side.
        return np.linspace(low - 1e-9, high + 1e-9 * np.pi, bars + 1)
    first, last = np.floor(low * trials[0]), np.ceil(high * trials[0])
    step = 1 if last - first < 25 else np.ceil((last - first) / bars)
    return np.arange(first - 0.5, last + step, step) / trials[0]


def _expected(model: BetaBinomialMixture, pairs: CountPairs, edges: NDArray) -> NDArray:
    """Observations per component and bin, simulated with the data's numbers of trials."""
    generator, total = np.random.default_rng(0), pairs.frequency.sum()
    trials = generator.choice(pairs.trials.astype(np.int64), _SIMULATED, p=pairs.frequency / total)
    shares = [
        np.histogram(generator.binomial(trials, generator.beta(alpha, beta, _SIMULATED)) / trials, edges)[0]
        for alpha, beta in zip(model.alpha_, model.beta_, strict=True)
    ]
    return total * model.weights_[:, None] * shares / _SIMULATED


def components(
    model: BetaBinomialMixture,
    h: Any = None,
    n: Any = None,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of the rates h/n, and how many observations each component expects in each bar."""
    pairs = _pairs(model, h, n, sample_weight)
    edges = _rate_edges(pairs)
    observed = np.histogram(pairs.successes / pairs.trials, edges, weights=pairs.frequency)[0]
    expected, centres = _expected(model, pairs, edges), (edges[1:] + edges[:-1]) / 2

    ax = style.prepare(ax, "Fitted components", "rate (successes / trials)", "observations")
    bars = ax.bar(centres, observed, np.diff(edges), color=style.LIGHT_GREY, edgecolor="white", linewidth=0.5)
    (total,) = ax.plot(centres, expected.sum(axis=0), color=style.DARK_GREY, marker="o", markersize=3)
    entries = [(bars, "observed"), (total, "expected")]
    for k in np.flatnonzero(model.weights_ > 0).tolist() if model.n_components_ > 1 else []:
        dashes = style.LINES[k % len(style.LINES)]
        (line,) = ax.plot(centres, expected[k], linestyle=dashes, markersize=3, **style.look(k))
        entries.append((line, f"{k}: mean {model.mean_[k]:.3g}, weight {model.weights_[k]:.2g}"))
    # One tall bar, as of a word's zeros, would flatten all others.
    if observed.max() > 0.8 * observed.sum() > 50:
        ax.set_yscale("log")
        ax.set_ylim(bottom=observed[observed > 0].min() / 3)
        style.plain_numbers(ax.yaxis)
    else:
        ax.set_ylim(0, 1.2 * max(observed.max(), expected.sum(axis=0).max()))
        ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    style.legend(ax, entries)
    return ax


def shrinkage(
    model: BetaBinomialMixture, h: Any = None, n: Any = None, level: float = 0.95, *, ax: Axes | None = None
) -> Axes:
    """Each observation's estimated rate against its raw one, with intervals where there are few."""
    pairs = _pairs(model, h, n, None)
    chosen = style.sample_rows(len(pairs.trials), 3000)
    chosen = chosen[np.argsort(pairs.trials[chosen], kind="stable")]
    successes, trials = pairs.successes[chosen], pairs.trials[chosen]
    raw, rates = successes / trials, model.shrink(successes, trials, level)

    ax = style.prepare(ax, "Shrinkage", "raw rate (successes / trials)", "estimated rate")
    entries: list[tuple[Any, str]] = []
    if len(raw) <= 150:
        bars = ax.vlines(raw, rates["low"], rates["high"], color=style.LIGHT_GREY, linewidth=1, zorder=1)
        entries.append((bars, f"{100 * level:g}% interval"))
    if np.ptp(trials):
        points = ax.scatter(
            raw, rates["estimate"], c=trials, cmap="cividis_r", norm=LogNorm(), **style.dots(len(raw))
        )
        style.plain_numbers(ax.figure.colorbar(points, ax=ax, label="trials").ax.yaxis)
    else:
        ax.scatter(raw, rates["estimate"], color=style.colour(0), **style.dots(len(raw)))
    same = ax.axline((raw.mean(), raw.mean()), slope=1, color=style.GREY, linestyle="--", linewidth=1)
    style.legend(ax, [(same, "no shrinkage"), *entries]).set_loc("lower right")
    return ax


def residuals(
    model: Any,
    h: Any = None,
    n: Any = None,
    sample_weight: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Randomised quantile residuals against normal quantiles. A true model keeps them near the line."""
    if not hasattr(model, "coefficients_"):
        rows = mixture_rows(model, *_pairs(model, h, n, sample_weight)[:3])
    elif h is None and n is None:
        rows = fitted_rows(model)
    else:
        raise ValueError("The residuals of a regression are those of its fitted rows. Leave out h and n.")
    size = len(chosen := rows.evenly_spaced(50_000))
    # One unlucky randomisation would look like an outlier, so each point is the median of several.
    values = np.median(np.sort(rows.residuals(chosen, range(_RANDOMISATIONS))), axis=0)
    rank = np.arange(1, size + 1)
    normal = ndtri((rank - 0.375) / (size + 0.25))
    # The middle is so crowded that one point for each small step is enough.
    kept = np.unique(np.round(normal * 300), return_index=True)[1]
    rank, normal, values = rank[kept], normal[kept], values[kept]
    low, high = (ndtri(betaincinv(rank, size + 1 - rank, share)) for share in (0.025, 0.975))

    ax = style.prepare(ax, "Residuals", "standard normal quantile", "quantile residual")
    band = ax.fill_between(normal, low, high, color=style.LIGHT_GREY, linewidth=0)
    line = ax.axline((0, 0), slope=1, color=style.GREY, linestyle="--", linewidth=1)
    ax.scatter(normal, values, color=style.colour(0), **style.dots(size))
    style.legend(ax, [(line, "a true model"), (band, "its pointwise 95% range")])
    return ax


def series(fits: MixtureFits, *, ax: Axes | None = None) -> Axes:
    """The components of each series of `fit_many`: their means, in the size of their weights."""
    order = np.argsort((fits.weights * fits.mean).sum(axis=1), kind="stable")
    rows = style.sample_rows(len(order), 2000)
    weights, means = fits.weights[order[rows]], fits.mean[order[rows]]
    is_named = len(order) <= _MOST_NAMED_SERIES
    label = fits.names.name if is_named else f"{fits.names.name}, ranked by overall mean"
    ax = style.prepare(ax, "Components of each series", "mean rate (area shows the weight)", label)
    look = style.dots(len(rows))
    area = look.pop("s") * (4.5 if is_named else 3)
    entries = [
        (ax.scatter(means[:, k], rows, area * weights[:, k], **look, **style.look(k)), k)
        for k in range(weights.shape[1])
    ]
    if is_named:
        ax.set_yticks(
            rows, [style.as_label(name, 24) for name in fits.names[order]], fontsize=8, **style.PLAIN
        )
        ax.set_ylim(-0.7, len(rows) - 0.3)
        ax.grid(axis="y", color=style.LIGHT_GREY, linewidth=0.5)
        ax.set_axisbelow(True)
    style.legend(ax, entries, "component", beside=True)
    return ax
