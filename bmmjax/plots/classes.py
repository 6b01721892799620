"""Plots of the classifier."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import betaincinv
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.options import whole_number
from bmmjax._tables.row_labels import find_labels
from bmmjax.plots import style
from bmmjax.plots.columns import choose_columns, grid_over, numbers_of, table_of, title_of

_GRID = 120
_MOST_NUMBERED, _MOST_NAMED = 12, 30


def _class_positions(model: Any, y: Any, n_rows: int) -> NDArray:
    positions = find_labels(model.classes_, y if isinstance(y, list | pd.Series) else np.ravel(y))
    if len(positions) != n_rows or (positions < 0).any():
        raise ValueError(
            f"y must have one of the classes {model.classes_.tolist()[:20]} for each of {n_rows:,} rows."
        )
    return positions


def _predict_from(model: Any, columns: dict[Any, NDArray]) -> NDArray:
    """From these columns alone: the others are missing, and so integrated out."""
    return model.predict_proba(pd.DataFrame(columns).reindex(columns=model._encoding.columns))


def _curves(model: Any, values: pd.Series, positions: NDArray, ax: Axes | None) -> Axes:
    grid = grid_over(values, 0.05, 400)
    ax = style.prepare(ax, "Class probabilities", title_of(values.name), "probability")
    entries = []
    for k, curve in enumerate(_predict_from(model, {values.name: grid}).T):
        (line,) = ax.plot(grid, curve, markevery=40, markersize=5, **style.look(k))
        rug = values[positions == k]
        ax.scatter(rug, np.full(len(rug), -0.03 * (k % 8 + 1)), **style.look(k), **style.dots(len(values)))
        entries.append((line, model.classes_[k]))
    ax.set_yticks(np.linspace(0, 1, 6))
    style.legend(ax, entries, "class", beside=True)
    return ax


def decision_regions(model: Any, X: Any, y: Any, columns: Any = None, *, ax: Axes | None = None) -> Axes:
    """The likeliest class given just two numeric columns, by default those that separate the classes best.

    The shade fades where the class is uncertain. With one column, each class's probability is a curve.
    """
    frame, numeric = table_of(model, X), model._encoding.numeric
    if not numeric:
        raise ValueError("The model has no numeric column, so it has no regions. Draw its confusion instead.")
    rows = style.sample_rows(len(frame), 3000)
    numbers, positions = numbers_of(frame.iloc[rows], numeric), _class_positions(model, y, len(frame))[rows]
    names = choose_columns(columns, numbers, positions, 2)
    if len(names) == 1:
        return _curves(model, numbers[names[0]], positions, ax)

    across, up = (grid_over(numbers[name], 0.06, _GRID) for name in names)
    mesh = dict(zip(names, map(np.ravel, np.meshgrid(across, up)), strict=True))
    probabilities = _predict_from(model, mesh).reshape(_GRID, _GRID, -1)
    best, ranked = (
        probabilities.argmax(axis=2),
        np.sort(np.pad(probabilities, ((0, 0), (0, 0), (1, 0))), axis=2),
    )
    shades = style.colours(best)
    shades[..., 3] = 0.3 * (ranked[..., -1] - ranked[..., -2])

    title = "Decision regions" + (" from these two columns" if len(model._encoding.used) > 2 else "")
    ax = style.prepare(ax, title, *map(title_of, names))
    extent = (across[0], across[-1], up[0], up[-1])
    ax.imshow(shades, extent=extent, origin="lower", aspect="auto", interpolation="bilinear")
    for k in np.unique(best)[:-1]:
        lead = probabilities[..., k] - np.delete(probabilities, k, axis=2).max(axis=2)
        ax.contour(across, up, lead, [0], colors=style.DARK_GREY, linewidths=0.7)
    entries = style.scatter_groups(ax, numbers[names[0]], numbers[names[1]], positions, model.classes_)
    ax.set(xlim=extent[:2], ylim=extent[2:])
    style.legend(ax, entries, "class", beside=True)
    return ax


def calibration(
    model: Any, X: Any = None, y: Any = None, n_bins: int = 10, *, ax: Axes | None = None
) -> Axes:
    """How often predictions of each probability come true: on X and y, or else leaving one row out.

    With two classes it shows the probability of the second, and with more that of the likeliest.
    """
    check_is_fitted(model)
    if (X is None) != (y is None):
        raise ValueError("X and y go together. Give both, or neither for the leave-one-out predictions.")
    if X is None:
        probabilities = model.loo_probabilities_.to_numpy()
        truth = model._components[model.loo_probabilities_.index] // model.n_components_
    else:
        probabilities = model.predict_proba(X)
        truth = _class_positions(model, y, len(probabilities))
    is_binary = len(model.classes_) == 2
    claimed = np.ones(len(truth), int) if is_binary else probabilities.argmax(axis=1)
    probability = probabilities[np.arange(len(truth)), claimed]
    bins = np.minimum(probability * whole_number(n_bins, "n_bins"), n_bins - 1).astype(int)
    groups = pd.DataFrame({"probability": probability, "right": claimed == truth}).groupby(bins)
    (stated, share), count = groups.mean().to_numpy().T, groups.size().to_numpy()
    # Jeffreys intervals.
    low, high = (betaincinv(share * count + 0.5, (1 - share) * count + 0.5, end) for end in (0.025, 0.975))

    about = style.as_label(model.classes_[1], 25) if is_binary else "the likeliest class"
    title = "Calibration" + (", leaving one out" if X is None else "")
    ax = style.prepare(ax, title, f"predicted probability of {about}", "share of rows where it is true")
    (ideal,) = ax.plot([0, 1], [0, 1], color=style.GREY, linestyle="--", linewidth=1)
    bars = ax.vlines(stated, np.minimum(low, share), np.maximum(high, share), color=style.colour(4))
    points = ax.scatter(stated, share, 12 + 110 * count / count.max(), color=style.colour(0), zorder=3)
    entries = [(ideal, "perfect"), (points, "bins, sized by their rows"), (bars, "95% interval")]
    style.legend(ax, entries).set_loc("upper left")
    return ax


def confusion(model: Any, *, ax: Axes | None = None) -> Axes:
    """The leave-one-out confusion matrix, shaded by each true class's shares."""
    check_is_fitted(model)
    counts = model.loo_confusion_.to_numpy()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax = style.prepare(ax, "Confusion, leaving one out", "predicted class", "true class")
    style.heat_map(ax, shares, "share of the true class")
    step = -(-len(counts) // _MOST_NAMED)
    ticks, names = (
        np.arange(len(counts))[::step],
        [style.as_label(name, 16) for name in model.classes_[::step]],
    )
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(names) * max(map(len, names)) > 36 else {}
    ax.set_xticks(ticks, names, fontsize="small", **slant, **style.PLAIN)
    ax.set_yticks(ticks, names, fontsize="small", **style.PLAIN)
    for (row, column), count in np.ndenumerate(counts) if len(counts) <= _MOST_NUMBERED else []:
        ink = "white" if shares[row, column] > 0.6 else "black"
        ax.text(column, row, f"{count:,}", color=ink, ha="center", va="center", fontsize="small")
    return ax
