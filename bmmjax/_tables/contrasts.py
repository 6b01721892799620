"""What sets each cluster apart from the other rows, column by column."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._tables.encoding import Encoding

_FIELDS = ["cluster", "column", "values", "inside", "outside", "difference"]
_COLUMNS_NAMED, _LEAST_DIFFERENCE = 2, 0.3


def _best_range(values: NDArray, gain: NDArray) -> tuple[slice, str]:
    """The run of sorted values with the greatest total gain."""
    totals = np.r_[0, gain.cumsum()]
    stop = 1 + int(np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1])))
    start = int(np.argmin(totals[:stop]))
    # Enough digits to tell the ends from the rest of the column.
    magnitude = np.abs(values[[start, stop - 1]]).max() / (np.ptp(values) or 1)
    low, high = (f"{values[end]:.{4 + int(np.log10(max(magnitude, 1)))}g}" for end in (start, stop - 1))
    if stop - start == 1 or (start == 0) == (stop == len(values)):
        return slice(start, stop), low if stop - start == 1 else f"{low} to {high}"
    return slice(start, stop), f"up to {high}" if start == 0 else f"{low} or more"


def _contrasts(x: NDArray, encoding: Encoding, labels: NDArray, weights: NDArray) -> Iterator[tuple]:
    for j, name in enumerate(encoding.used):
        seen = ~np.isnan(x[:, j]) & (weights > 0)
        values, position = np.unique(x[seen, j], return_inverse=True)
        totals = np.bincount(position, weights[seen])
        for cluster in np.unique(labels[seen]) if np.ptp(labels[seen]) else ():
            inside = np.bincount(position, weights[seen] * (labels[seen] == cluster))
            inside, outside = inside / inside.sum(), (totals - inside) / (totals - inside).sum()
            if name in encoding.levels:
                best = int(np.argmax(inside - outside))
                chosen, text = slice(best, best + 1), str(encoding.levels[name][int(values[best])])
            else:
                chosen, text = _best_range(encoding.centre[j] + encoding.scale[j] * values, inside - outside)
            shares = inside[chosen].sum(), outside[chosen].sum()
            yield cluster, name, text, *shares, shares[0] - shares[1]


def contrast_table(x: NDArray, encoding: Encoding, labels: NDArray, weights: NDArray) -> pd.DataFrame:
    """For each cluster and column, the level or range that is most over-represented in the cluster."""
    table = pd.DataFrame(_contrasts(x, encoding, labels, weights), columns=_FIELDS)
    return table.sort_values(["cluster", "difference"], ascending=[True, False], ignore_index=True)


def headlines(contrasts: pd.DataFrame, n_clusters: int) -> list[str]:
    """For each cluster, such as "length up to 1.9; colour red"."""
    top = contrasts[contrasts["difference"] >= _LEAST_DIFFERENCE].groupby("cluster").head(_COLUMNS_NAMED)
    phrases = [top.loc[top["cluster"] == cluster, ["column", "values"]] for cluster in range(n_clusters)]
    return ["; ".join(f"{name}: {values}" for name, values in rows.to_numpy()) for rows in phrases]
