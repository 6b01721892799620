"""Tables of numbers and categories, turned into the standardised matrix that the kernels read."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._tables.row_labels import row_namer

MAX_LEVELS = 200
# Keeps the covariance of two identical columns clear of singular.
LEAST_CELL_VARIANCE = 1e-7
# In standard deviations. Beyond it, sums of squares would lose a cluster's own spread.
_WIDEST_RANGE = 3e4


def as_frame(x: Any, name: str = "X") -> pd.DataFrame:
    """A data frame with at least one row. A vector is one column."""
    if scipy.sparse.issparse(x):
        raise ValueError(f"{name} is sparse, which a mixture of normals cannot use. Pass {name}.toarray().")
    if not isinstance(x, pd.DataFrame | pd.Series):
        x = (
            x
            if isinstance(x, np.ma.MaskedArray)
            else np.asarray(x, object if isinstance(x, list | tuple) else None)
        )
        if x.ndim not in (1, 2) or (x.ndim == 1 and len(x) and np.ndim(x[0])):
            raise ValueError(f"{name} has shape {x.shape}, but must be a table whose rows are equally long.")
    frame = pd.DataFrame(x)
    if len(frame) == 0:
        raise ValueError(f"{name} has no rows. Give at least one.")
    if frame.columns.has_duplicates:
        raise ValueError(
            f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    return frame


def _holds_numbers(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind.startswith(("date", "time", "period", "complex")):
        raise ValueError(
            f"Column {column.name!r} holds {kind} values. Turn them into numbers, or drop the column."
        )
    if kind.startswith("mixed") and kind != "mixed-integer-float":
        as_numbers(column)
    return kind in ("floating", "integer", "mixed-integer-float", "decimal", "empty") or kind.startswith(
        "mixed"
    )


def as_numbers(column: pd.Series) -> NDArray:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_bad := np.isinf(values) | (np.isnan(values) & column.notna().to_numpy())).any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"{row_namer(column)(row)}, column {column.name!r} is "
            f"{column.iloc[row : row + 1].tolist()[0]!r}, which "
            "is not a finite number. Correct it, or make it missing (NaN)."
        )
    return values


def looks_like_ids(column: pd.Series) -> bool:
    """Whether text has too many different values to be a category."""
    distinct = column.nunique()
    return distinct > MAX_LEVELS or 10 < distinct == column.count()


def _levels(column: pd.Series) -> pd.Index:
    levels = pd.Index(np.asarray(column.dropna().unique(), object))
    if looks_like_ids(column):
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} different values in {len(column):,} rows, "
            "so it looks like "
            "an id or like numbers stored as text. Drop or convert it; a category has at most "
            f"{MAX_LEVELS} levels."
        )
    return levels


class Encoding(NamedTuple):
    """Numeric columns come first, and then the categorical ones. Constant columns are left out."""

    columns: pd.Index  # all that were given
    by_name: bool
    numeric: list[Any]
    centre: NDArray
    scale: NDArray
    cell_variance: NDArray
    levels: dict[Any, pd.Index]
    constants: dict[Any, Any]

    @property
    def used(self) -> list[Any]:
        return [*self.numeric, *self.levels]

    def align(self, x: Any, columns: pd.Index) -> pd.DataFrame:
        """x with its columns named: by their own names if both it and the training table had some."""
        frame = as_frame(x)
        if self.by_name and isinstance(x, pd.DataFrame):
            if absent := [name for name in columns if name in self.used and name not in frame]:
                raise ValueError(f"X has no column {absent[0]!r}. Add it, as NaN if its values are unknown.")
            return frame
        if frame.shape[1] != len(columns):
            raise ValueError(
                f"X has {frame.shape[1]} columns, but the model was fitted to {len(columns)}. Give "
                "one row a case."
            )
        return frame.set_axis(columns, axis=1)

    @np.errstate(over="ignore")
    def encode(self, frame: pd.DataFrame) -> NDArray:
        """Standard scores and category codes. What is missing, absent or an unseen category is NaN."""
        x = np.full((len(frame), len(self.used)), np.nan)
        for position, name in enumerate(self.used):
            if name in frame and name in self.levels:
                codes = self.levels[name].get_indexer(frame[name].astype(object))
                x[:, position] = np.where(codes < 0, np.nan, codes)
            elif name in frame:
                x[:, position] = (as_numbers(frame[name]) - self.centre[position]) / self.scale[position]
        return np.clip(x, -1e100, 1e100)

    def decode(self, x: NDArray) -> pd.DataFrame:
        numbers = x[:, : len(self.numeric)] * self.scale + self.centre
        columns = dict(zip(self.numeric, numbers.T, strict=True))
        for (name, levels), codes in zip(self.levels.items(), x.T[len(self.numeric) :], strict=True):
            columns[name] = levels[codes.astype(int)].infer_objects()
        return pd.DataFrame(columns | self.constants, pd.RangeIndex(len(x)))[self.columns]

    def log_jacobian(self, x: NDArray) -> NDArray:
        """What turns the log-density of an encoded row into one in the user's units."""
        return np.isnan(x[:, : len(self.numeric)]) @ np.log(self.scale) - np.log(self.scale).sum()


@np.errstate(over="ignore")
def _scaling(column: pd.Series, is_strict: bool) -> tuple[float, float, float] | None:
    """The centre, the scale and the variance of rounding of a column that is not constant."""
    numbers = as_numbers(column)
    values = numbers[~np.isnan(numbers)]
    if len(distinct := np.unique(values)) < 2:
        return None
    # Dividing by the range first keeps the squares of huge or tiny numbers finite.
    reach = distinct[-1] / 2 - distinct[0] / 2
    low, high = np.quantile(values / reach, [0.05, 0.95])
    # A gross outlier must not set the scale, or all else would shrink to a point.
    margin = 2 * (high - low) or np.inf
    bulk = np.clip(values / reach, low - margin, high + margin)
    centre, scale = reach * bulk.mean(), reach * np.ptp(bulk) * (bulk / np.ptp(bulk)).std()
    if is_strict and (is_far := np.abs(numbers - centre) / _WIDEST_RANGE >= scale).any():
        row = int(is_far.argmax())
        raise ValueError(
            f"{row_namer(column)(row)}, column {column.name!r} is {numbers[row]:g}, over "
            f"{_WIDEST_RANGE:,.0f} standard deviations from the rest. "
            "Make it missing if it is a code, or take logarithms."
        )
    return (
        centre,
        scale,
        min(np.median(np.diff(distinct) / scale), _WIDEST_RANGE) ** 2 / 12 + LEAST_CELL_VARIANCE,
    )


def learn_encoding(
    frame: pd.DataFrame, by_name: bool, always_numeric: Any = None, is_strict: bool = True
) -> Encoding:
    """A model that copes with gross outliers, and with no columns at all, need not be strict."""
    is_numeric = {name: _holds_numbers(column) for name, column in frame.items()}
    # Two values are yes and no, which a normal would smear into everything between.
    for name, column in frame.items():
        if is_numeric[name] and name != always_numeric and column.count() > 10 and column.nunique() == 2:
            as_numbers(column)
            is_numeric[name] = False
    scalings = {name: _scaling(frame[name], is_strict) for name in frame if is_numeric[name]}
    numeric = {name: scaling for name, scaling in scalings.items() if scaling is not None}
    levels = {name: own for name in frame if not is_numeric[name] and len(own := _levels(frame[name])) > 1}
    if is_strict and not numeric and not levels:
        raise ValueError(
            "X has no usable columns: each is constant or missing. Give a column whose values differ."
        )
    centre, scale, variance = np.reshape(list(numeric.values()), (-1, 3)).T
    variance = np.append(variance, [0] * len(levels))
    constants = {name: frame[name].bfill().iloc[0] for name in frame if name not in numeric | levels}
    return Encoding(frame.columns, by_name, list(numeric), centre, scale, variance, levels, constants)
