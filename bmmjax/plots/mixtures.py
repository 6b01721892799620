"""Plots of Dirichlet-process mixtures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax import partitions
from bmmjax._runtime.options import choice, proportion
from bmmjax.betabinom.count_checks import as_column
from bmmjax.plots import style
from bmmjax.plots.columns import check_columns, choose_columns, grid_over, numbers_of, table_of, title_of

_MOST_SIMILARITY_ROWS, _MOST_DIFFERENCES = 1000, 18


def _one_column(column: Any, numeric: list[Any]) -> Any:
    if not numeric:
        raise ValueError("The model has no numeric column, so there is no axis to draw along.")
    return numeric[0] if column is None else check_columns(column, numeric, 1)[0]


def _bin_edges(values: NDArray) -> NDArray:
    """Bins of rounded values are whole steps wide, or some would hold one possible value more than others."""
    low, high = grid_over(values, 0, 2)
    width = (high - low) / np.clip(1.5 * np.sqrt(len(values)), 8, 60)
    step = np.median(np.diff(np.unique(values))) if np.ptp(values) else width
    width = step * max(1, round(width / step)) if width / 20 < step < 5 * width else width
    return np.arange(low - min(step, width) / 2, high + width, width)


def density(model: Any, X: Any, column: Any = None, level: float = 0.95, *, ax: Axes | None = None) -> Axes:
    """A histogram of one numeric column, by default the first, under its density and a pointwise band."""
    frame = table_of(model, X)
    column = _one_column(column, model._encoding.numeric)
    values = numbers_of(frame, [column])[column].dropna().to_numpy()
    band = model.density_band(grid_over(values, 0.1, 400), column, level)
    edges = _bin_edges(values)
    heights = np.histogram(values, edges)[0] / np.diff(edges) / len(values)

    ax = style.prepare(ax, "Posterior density", title_of(column), "density")
    bars = ax.stairs(heights, edges, fill=True, color=style.LIGHT_GREY)
    blue = style.colour(0)
    shade = ax.fill_between(band.index, band["low"], band["high"], color=blue, alpha=0.3, linewidth=0)
    (line,) = ax.plot(band.index, band["density"], color=blue)
    style.legend(ax, [(bars, "data"), (line, "posterior mean"), (shade, f"pointwise {100 * level:g}% band")])
    return ax


def regression(
    model: Any, X: Any, y: Any, column: Any = None, level: float = 0.9, *, ax: Axes | None = None
) -> Axes:
    """y against one numeric column, with what a regressor predicts from that column alone."""
    frame, tail = table_of(model, X, first=1), (1 - proportion(level, "level")) / 2
    column = _one_column(column, model._encoding.numeric[1:])
    x, target = numbers_of(frame, [column])[column].to_numpy(), as_column(y, "y", len(frame))
    grid = pd.DataFrame({column: grid_over(x, 0, 200)}).reindex(columns=model._encoding.columns[1:])
    low, high = model.predict_quantiles(grid, [tail, 1 - tail]).T

    name = getattr(y, "name", None)
    ax = style.prepare(ax, "Regression", title_of(column), "y" if name is None else name)
    rows = style.sample_rows(len(x))
    shade = ax.fill_between(grid[column], low, high, color=style.colour(0), alpha=0.2, linewidth=0)
    points = ax.scatter(x[rows], target[rows], color=style.GREY, **style.dots(len(rows)))
    (line,) = ax.plot(grid[column], model.predict(grid), color=style.colour(0))
    style.legend(ax, [(points, "data"), (line, "mean"), (shade, f"{100 * level:g}% range")], beside=True)
    return ax


def _sizes(labels: NDArray, ax: Axes | None) -> Axes:
    ax = style.prepare(ax, "Clusters", "cluster", "rows")
    sizes = np.bincount(labels)
    ax.bar(np.arange(len(sizes)), sizes, color=style.colours(np.arange(len(sizes))))
    style.whole_ticks(ax.xaxis)
    return ax


def clusters(model: Any, X: Any, columns: Any = None, *, ax: Axes | None = None) -> Axes:
    """The training rows X by cluster, on two numeric columns: by default those that separate them best.

    With one column each cluster is a strip, and with none a bar.
    """
    frame, numeric = table_of(model, X), model._encoding.numeric
    if len(frame) != len(labels := model.labels_):
        raise ValueError(f"X has {len(frame):,} rows, but must be the {len(labels):,} training rows.")
    if not numeric and columns is None:
        return _sizes(labels, ax)
    rows = style.sample_rows(len(labels))
    numbers, groups = numbers_of(frame.iloc[rows], numeric), labels[rows]
    names = choose_columns(columns, numbers, groups, 2)
    x, is_strip = numbers[names[0]], len(names) == 1
    y = groups + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows)) if is_strip else numbers[names[1]]

    ax = style.prepare(ax, "Clusters", title_of(names[0]), "cluster" if is_strip else title_of(names[1]))
    entries = style.scatter_groups(
        ax, x, y, groups, [f"{k} ({n:,})" for k, n in enumerate(np.bincount(labels))]
    )
    if (is_far := model.outliers_[rows]).any():
        rings = ax.scatter(
            x[is_far], y[is_far], s=90, facecolors="none", edgecolors=style.DARK_GREY, linewidths=0.8
        )
        entries.append((rings, f"outliers ({model.outliers_.sum():,})"))
    if is_strip:
        style.whole_ticks(ax.yaxis)
    style.legend(ax, entries, "cluster (rows)", beside=True)
    return ax


def differences(model: Any, *, ax: Axes | None = None) -> Axes:
    """For each of the largest clusters, the columns that best tell it from the other rows."""
    table = model.distinguishing_columns()
    table = table[table["cluster"] < _MOST_DIFFERENCES // 2]
    table = table.groupby("cluster").head(min(_MOST_DIFFERENCES // max(table["cluster"].nunique(), 1), 5))
    ax = style.prepare(
        ax, "What sets each cluster apart", "share of rows with these values", "column: values"
    )
    if table.empty:
        ax.text(0.5, 0.5, "There is only one cluster.", ha="center", transform=ax.transAxes)
        return ax
    groups = table["cluster"].to_numpy()
    y = -np.arange(len(table)) - 0.6 * groups
    ax.hlines(y, table["outside"], table["inside"], color=style.LIGHT_GREY, zorder=1)
    others = ax.scatter(table["outside"], y, s=26, facecolors="white", edgecolors=style.GREY)
    entries = style.scatter_groups(ax, table["inside"], y, groups, range(groups.max() + 1))
    names = [
        f"{style.as_label(title_of(name), 22)}: {style.as_label(values, 20)}"
        for name, values in table[["column", "values"]].to_numpy()
    ]
    ax.set_yticks(y, names, fontsize="small", **style.PLAIN)
    ax.set_xlim(-0.03, 1.03)
    style.legend(ax, [*entries, (others, "the rest")], "cluster", beside=True)
    return ax


def similarity(model: Any, *, ax: Axes | None = None) -> Axes:
    """The probability that two rows share a cluster, with the rows in the order of their clusters.

    `model` is a `DPMixture`, or label draws as `bmmjax.partitions` takes them. At most 1,000 rows are shown.
    """
    if hasattr(model, "fit"):
        if np.ndim(draws := model.label_draws_) != 2:
            raise ValueError("Each time has separate similarities. Give model.label_draws_[:, position].")
        labels = model.labels_
    else:
        labels = partitions.point_estimate(model)
        draws = np.reshape(model, (-1, len(labels)))
    rows = style.sample_rows(len(labels), _MOST_SIMILARITY_ROWS)
    matrix, groups = partitions.similarity(draws[:, rows]), labels[rows]
    # Within a cluster, its surest members come first.
    order = np.lexsort((-(matrix * (groups == groups[:, None])).sum(axis=1), groups))

    which = "rows" if len(rows) == len(labels) else f"{len(rows):,} of {len(labels):,} rows"
    ax = style.prepare(ax, "Posterior similarity", f"{which}, by cluster", "cluster")
    style.heat_map(ax, matrix[np.ix_(order, order)], "probability of sharing a cluster")
    present, sizes = np.unique(groups, return_counts=True)
    centres, is_roomy = np.cumsum(sizes) - sizes / 2 - 0.5, sizes > len(rows) / 25
    ax.set_xticks(centres[is_roomy], present[is_roomy].astype(str))
    ax.set_yticks(centres[is_roomy], present[is_roomy].astype(str))
    return ax


def traces(model: Any, name: str = "log_likelihood", *, ax: Axes | None = None) -> Axes:
    """One variable of `posterior_`, draw by draw, for each chain. Chains that agree overlap."""
    check_is_fitted(model)
    if not hasattr(model, "posterior_"):
        raise ValueError(f"A {type(model).__name__} has no posterior_, so it has no traces.")
    posterior = model.posterior_
    values = posterior[choice(name, "name", tuple(posterior.data_vars))].to_numpy()
    label = name.replace("_", " ").replace("n clusters", "clusters")
    ax = style.prepare(ax, "Traces", "draw after warm-up", label)
    entries = []
    for chain, trace in enumerate(values):
        marks = (chain * len(trace) // (8 * len(values)), max(len(trace) // 8, 1))
        (line,) = ax.plot(trace, linewidth=0.8, alpha=0.8, markevery=marks, markersize=4, **style.look(chain))
        entries.append((line, chain))
    if values.dtype.kind in "iu":
        style.whole_ticks(ax.yaxis)
    style.legend(ax, entries, "chain", beside=True)
    return ax
