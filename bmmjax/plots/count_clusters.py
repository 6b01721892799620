"""The heat map of clusters of counts."""

from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from numpy.typing import NDArray

from bmmjax._runtime.options import whole_number
from bmmjax.clones.entries import check_counts
from bmmjax.plots import style

if TYPE_CHECKING:
    from bmmjax.clones.estimator import DPCountMixture

_MOST_STRIPES, _READ_ITEMS_PER_STRIPE = 300, 3


def _columns_to_show(model: "DPCountMixture", most: int) -> NDArray:
    """The clusters take turns to pick their clearest markers, and raised rates come first."""
    markers = model._markers(0.95)
    if markers.empty:
        return np.argsort(-(model.rates_ * (1 - model.rates_))[0] * (model.overdispersions_[0] > 0))[:most]
    markers = markers.sort_values("score", ascending=False, kind="stable")
    turn = markers.groupby("cluster").cumcount()
    columns = markers["column"].to_numpy()[np.lexsort([turn, markers["score"] < 0])]
    columns = columns[np.sort(np.unique(columns, return_index=True)[1])][:most]
    return columns[np.argsort(model.rates_[:, columns].argmax(0), kind="stable")]


def clones(model: "DPCountMixture", h: Any, n: Any, n_columns: int = 24, *, ax: Axes | None = None) -> Axes:
    """A heat map of h / n, for the items of the fit in order of their clusters and the clearest markers.

    Where items are many or their reads are sparse, each stripe pools the reads of several. Grey has no reads.
    """
    counts = check_counts(h, n)
    if counts.h.shape != (fitted := (len(model.labels_), model.n_features_in_)):
        raise ValueError(
            f"h has shape {counts.h.shape}, but the model was fitted to {fitted}. Give those counts."
        )
    columns = _columns_to_show(model, whole_number(n_columns, "n_columns"))
    successes = counts.h[:, columns].toarray()
    trials = counts.n[:, columns].toarray() if counts.n.ndim == 2 else counts.n[:, None] + 0 * successes

    names = [*range(model.n_clusters_), "doublets", "unassigned"]
    groups = np.where(model.doublets_, len(names) - 2, model.labels_ % len(names))
    sizes, order = np.bincount(groups), np.lexsort([model.labels_, groups])
    covered = max(np.mean(trials > 0), 1e-3)
    pooled = max(len(groups) / _MOST_STRIPES, 1 if covered > 0.5 else _READ_ITEMS_PER_STRIPE / covered)
    ends = np.cumsum(sizes)
    edges = np.unique(
        np.concatenate(
            [
                np.linspace(b - m, b, max(int(m / pooled), 1) + 1).round()
                for m, b in zip(sizes, ends, strict=True)
            ]
        )
    ).astype(int)
    stripes = scipy.sparse.csr_array((np.ones(len(order)), order, edges))
    rates = np.ma.divide(stripes @ successes, stripes @ trials).T

    ax = style.prepare(ax, "Rates of the clusters' markers", "items, by cluster", "marker")
    colours = matplotlib.colormaps["Blues"].with_extremes(bad=style.LIGHT_GREY)
    scale = PowerNorm(0.5, 0, rates.filled(0).max() or 1)
    mesh = ax.pcolormesh(edges, np.arange(len(columns) + 1), rates, cmap=colours, norm=scale, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="successes / trials")
    shown = np.flatnonzero(sizes)
    ax.vlines(ends[shown][:-1], 0, len(columns), color=style.colour(1), linewidth=1.2)
    ax.set_xticks((ends - sizes / 2)[shown], [str(names[k]) for k in shown], fontsize="small")
    for label, group in zip(ax.get_xticklabels(), shown, strict=True):
        if group >= model.n_clusters_:
            label.set(rotation=90, ha="right" if names[group] == "doublets" else "left")
    labels = columns if model._columns is None else model._columns[columns]
    labels = [style.as_label(x, 24) for x in labels]
    ax.set_yticks(np.arange(len(columns)) + 0.5, labels, fontsize="x-small", **style.PLAIN)
    ax.invert_yaxis()
    return ax
