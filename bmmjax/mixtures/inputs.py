"""What `DPMixture` reads from its table beyond the encoding: weights, ordered categories and dummies."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._tables.encoding import Encoding, as_numbers
from bmmjax._tables.row_labels import row_namer
from bmmjax.mixtures.columns.family import WarpFamily
from bmmjax.mixtures.columns.table import Category, find_categories


def checked_weights(sample_weight: Any, n_rows: int) -> NDArray | None:
    """Weights that are not all whole numbers count no rows, so they are scaled to a mean of 1."""
    if sample_weight is None:
        return None
    column = sample_weight if isinstance(sample_weight, pd.Series) else np.asarray(sample_weight)
    if column.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {column.shape} for {n_rows:,} rows. Give one weight per row."
        )
    column = pd.Series(column, name="sample_weight")
    weights = as_numbers(column)
    if not (is_valid := weights >= 0).all():
        row = int(is_valid.argmin())
        raise ValueError(
            f"{row_namer(column)(row)}, sample_weight is {weights[row]:g}. Give a number of at least 0."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
    return weights / weights[weights > 0].mean() if (weights % 1).any() else weights


def _is_ordered(column: pd.Series, levels: pd.Index) -> bool:
    return len(levels) > 2 and isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered


def in_users_units(encoding: Encoding, frame: pd.DataFrame) -> Encoding:
    """For the warps, which take the numbers as they are, and an ordered category's codes in its order."""
    levels = {
        name: known[np.argsort(frame[name].cat.categories.get_indexer(known))]
        if _is_ordered(frame[name], known)
        else known
        for name, known in encoding.levels.items()
    }
    return encoding._replace(centre=0 * encoding.centre, scale=np.ones_like(encoding.scale), levels=levels)


def column_roles(
    encoding: Encoding, frame: pd.DataFrame, x: NDArray
) -> tuple[dict[int, WarpFamily], list[Category]]:
    """The warps that each numeric or ordered column of x may have, and the categories that the rest make."""
    families, n_levels, on_codes = {j: WarpFamily.of(x[:, j]) for j in range(len(encoding.numeric))}, {}, {}
    for j, (name, levels) in enumerate(encoding.levels.items(), len(encoding.numeric)):
        if _is_ordered(frame[name], levels):
            families[j] = WarpFamily.of(x[:, j], is_ordinal=True)
            continue
        n_levels[j], spelled = len(levels), [str(level).lower().removesuffix(".0") for level in levels]
        if set(spelled) in ({"0", "1"}, {"false", "true"}):
            on_codes[j] = spelled.index(max(spelled))
    return families, find_categories(x, n_levels, on_codes)
