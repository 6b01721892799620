"""Plots of clusters over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._tables.row_labels import find_labels
from bmmjax.partitions.agreement import cross_tables
from bmmjax.plots import style
from bmmjax.plots.columns import choose_columns, grid_over, title_of

_EASE = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_BAR = 0.11  # half of a bar's width, where times are 1 apart
_MOST_SEGMENTS = 8000


def _name_times(ax: Axes, times: pd.Index) -> None:
    """Name the positions 0, 1, 2 and so on after the times, skipping some if they would overlap."""
    names = [style.as_label(time, 20) for time in times]
    step = -(-len(names) * (max(map(len, names)) + 2) // 60)
    ax.set_xticks(np.arange(len(names))[::step], names[::step], fontsize="small", **style.PLAIN)


def _stacking_order(model: Any, n_clusters: int) -> NDArray:
    """By the first numeric column, if there is one, so that neighbours exchange most subjects."""
    table = model.summary()
    if not (numeric := model._encoding.columns.numeric):
        return np.arange(n_clusters)
    means = table[f"{numeric[0]} mean"]
    above = means - (means * table["share"]).groupby(level=0, observed=True).transform("sum")
    heights = above.groupby(level=1).mean().reindex(range(n_clusters)).fillna(0)
    return heights.to_numpy().argsort(kind="stable")


def _ribbons(flows: NDArray, left: NDArray, right: NDArray, time: int) -> tuple[NDArray, NDArray]:
    """The outlines of the flows between bars that begin at `left` and `right`, and each one's source."""
    source, target = np.nonzero(flows)
    starts = (left[:, None] + flows.cumsum(axis=1) - flows)[source, target]
    ends = (right + flows.cumsum(axis=0) - flows)[source, target]
    lower = starts[:, None] + np.outer(ends - starts, _EASE)
    x = np.linspace(time + _BAR, time + 1 - _BAR, len(_EASE))
    y = np.hstack([lower, lower[:, ::-1] + flows[source, target, None]])
    return np.stack(np.broadcast_arrays(np.append(x, x[::-1]), y), axis=-1), source


def alluvial(model: Any, *, ax: Axes | None = None) -> Axes:
    """Each time's clusters as bars, joined by ribbons as wide as the subjects who go from one to the next.

    A subject counts from its first visit to its last.
    """
    check_is_fitted(model)
    times, known, size = model.labels_.columns, model._known(), int(model.labels_.to_numpy().max()) + 1
    order = _stacking_order(model, size)
    places = order.argsort()[model.labels_.to_numpy().T]
    sizes = np.array([np.bincount(places[t, known[t]], minlength=size) for t in range(len(times))])
    gap = 0.025 * sizes.sum(axis=1).max()
    bottoms = (sizes + gap * (sizes > 0)).cumsum(axis=1) - sizes - gap

    ax = style.prepare(ax, "Clusters over time", times.name, "subjects, stacked with gaps")
    for t in range(len(times) - 1):
        both = known[t] & known[t + 1]
        (flows,) = cross_tables(places[None, t, both], places[None, t + 1, both], (size, size))
        outlines, source = _ribbons(flows, bottoms[t], bottoms[t + 1], t)
        colours = style.colours(order[source])
        ax.add_collection(PolyCollection(list(outlines), facecolors=colours, alpha=0.4, linewidths=0))
    time, place = np.nonzero(sizes)
    ax.bar(time, sizes[time, place], 2 * _BAR, bottoms[time, place], color=style.colours(order[place]))
    # Each cluster's number stands on its tallest bar, for readers who cannot go by the colour.
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    for k in np.unique(place):
        t = int(sizes[:, k].argmax())
        ax.text(
            t, bottoms[t, k] + sizes[t, k] / 2, str(order[k]), ha="center", va="center", fontsize=8, bbox=box
        )
    ax.set(xlim=(-0.3, len(times) - 0.7), ylim=(-gap, 1.02 * (bottoms + sizes).max()))
    ax.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    _name_times(ax, times)
    present = np.sort(order[np.unique(place)]).tolist()
    style.legend(ax, [(Patch(color=style.colour(k)), k) for k in present], "cluster", beside=True)
    return ax


def _time_axis(ax: Axes, times: pd.Index) -> NDArray:
    """Each time's position. Numbers and dates are drawn to scale, and other times are evenly spaced."""
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    if isinstance(times, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return dates.date2num(times.tz_localize(None).to_numpy())
    if times.dtype.kind in "iuf":
        ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=times.dtype.kind != "f"))
        return times.to_numpy(float)
    _name_times(ax, times)
    return np.arange(len(times), dtype=float)


def _paths(at: NDArray, values: NDArray, labels: NDArray) -> LineCollection:
    """Each half of a line between two visits has the colour of the nearer one."""
    subject, time = np.nonzero(~np.isnan(values))
    points, colours = np.column_stack([at[time], values[subject, time]]), style.colours(labels[subject, time])
    first = np.flatnonzero(np.diff(subject) == 0)
    ends, middles = np.append(first, first + 1), np.tile((points[first] + points[first + 1]) / 2, (2, 1))
    opacity = float(np.clip(4 / np.sqrt(len(values)), 0.12, 0.7))
    segments = list(np.stack([points[ends], middles], axis=1))
    return LineCollection(segments, colors=colours[ends], alpha=opacity, linewidths=0.7, zorder=1)


def trajectories(model: Any, X: Any, column: Any = None, *, ax: Axes | None = None) -> Axes:
    """The training subjects' paths in one numeric column, coloured by cluster, under the clusters' means.

    The column is by default the one that separates the clusters best. At most 300 paths are drawn.
    """
    x, visits = model._encode(X)
    if not (numeric := model._encoding.columns.numeric):
        raise ValueError("The model has no numeric column, so there are no paths. Draw alluvial instead.")
    if ((subjects := find_labels(model.labels_.index, visits.subjects)) < 0).any():
        raise ValueError("X has subjects that the model was not fitted to. Give the training panel.")
    labels, numbers = model.labels_.to_numpy()[subjects], model._encoding.decode(x)[numeric]
    time = np.tile(np.arange(x.shape[1]), len(x))
    within = numbers - numbers.groupby(time).transform("mean")
    (name,) = choose_columns(column, within, labels.ravel() * x.shape[1] + time, 1)
    values = numbers[name].to_numpy().reshape(labels.shape)

    ax = style.prepare(ax, "Trajectories and cluster means", model.labels_.columns.name, title_of(name))
    at = _time_axis(ax, model.labels_.columns)
    some = style.sample_rows(len(values), min(300, max(20, _MOST_SEGMENTS // len(at))))
    ax.add_collection(_paths(at, values[some], labels[some]))
    means, entries = numbers[name].groupby([time, labels.ravel()]).mean().unstack(), []
    markers: dict[str, Any] = {"markersize": 6 if len(at) <= 30 else 3, "mec": "white", "mew": 0.5}
    for k, path in means.dropna(axis=1, how="all").items():
        entries.append((ax.plot(at, path, linewidth=2, **markers, **style.look(k))[0], k))
    ax.set_ylim(*grid_over(values.ravel(), 0.04, 2))
    style.legend(ax, entries, "cluster", beside=True)
    return ax
