"""Tables of numbers and categories, turned into the standardised matrix that the kernels read."""

import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._runtime.wording import counted
from bmmjax._tables.row_labels import find_labels, row_namer

MAX_LEVELS = 200
# Keeps the covariance of two identical columns clear of singular.
LEAST_ROUNDING_VARIANCE = 1e-7
# In standard deviations. Beyond it, sums of squares would lose the variance within a cluster.
_WIDEST_RANGE = 3e4
# Text with more different numbers than this holds measurements, and not the codes of a category.
_MOST_CODES = 10
_NEARLY_ALL = 0.85
_FLOAT32_ERROR = 2.0**-23
# What Python, NumPy and pandas make of a missing number when they turn it into text.
_MISSING_AS_TEXT = ("", "nan", "NaN", "None", "<NA>")


class UnseenValueWarning(UserWarning):
    """A prediction ignored values, since the training data say nothing about them.

    `column` is the column's name, and `rows` are the positions of the rows with such a value.
    """

    column: Any
    rows: NDArray


def as_frame(x: Any, name: str = "X") -> pd.DataFrame:
    """A data frame with at least one row and one column. A vector is one column."""
    if scipy.sparse.issparse(x):
        raise ValueError(f"{name} is sparse, which a mixture of normals cannot use. Pass {name}.toarray().")
    if not isinstance(x, pd.DataFrame | pd.Series):
        if not isinstance(x, np.ma.MaskedArray):
            x = np.asarray(x, object if isinstance(x, list | tuple) else None)
        if x.ndim not in (1, 2) or (x.ndim == 1 and len(x) and np.ndim(x[0])):
            raise ValueError(f"{name} has shape {x.shape}, but must be a table whose rows are equally long.")
    frame = pd.DataFrame(x)
    if len(frame) == 0:
        raise ValueError(f"{name} has no rows. Give at least one.")
    # Here and below, scikit-learn's checks ask for its wording.
    if frame.shape[1] == 0:
        raise ValueError(
            f"{name} has no columns: 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    if frame.columns.has_duplicates:
        raise ValueError(
            f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    return frame


def _describe_first(column: pd.Series, is_chosen: NDArray) -> str:
    """Such as "In row 3, column 'age' is '?'"."""
    row = int(is_chosen.argmax())
    return f"{row_namer(column)(row)}, column {column.name!r} is {column.iloc[row : row + 1].tolist()[0]!r}"


def _parse_numbers(column: pd.Series) -> tuple[NDArray, NDArray]:
    """The numbers, and which entries are neither a finite number nor missing."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {column.name!r}. Give real numbers.")
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(float, na_value=np.nan)
        return numbers, np.isinf(numbers)
    entries = column.astype(object)
    numbers = pd.to_numeric(entries, errors="coerce").to_numpy(float, na_value=np.nan)
    return numbers, ~np.isfinite(numbers) & ~(entries.isna() | entries.isin(_MISSING_AS_TEXT)).to_numpy()


def as_numbers(column: pd.Series) -> NDArray:
    """From a column of any dtype, with NaN for what is missing."""
    numbers, is_odd = _parse_numbers(column)
    if is_odd.any():
        raise ValueError(
            f"{_describe_first(column, is_odd)}, which is not a finite number. "
            "Correct it, or make it missing (NaN)."
        )
    return numbers


def _text_holds_numbers(column: pd.Series) -> bool:
    """Text that is nearly all numbers is refused, unless it has the codes of a category: 007, or 3+."""
    codes, distinct = pd.factorize(column)
    texts = pd.Series(distinct, dtype=object)
    numbers, is_odd = _parse_numbers(texts)
    is_number = np.isfinite(numbers)
    # Codes are padded to one width, which numbers are not.
    if texts[is_number].str.fullmatch(r"0\d+").any() and texts[is_number].str.len().nunique() == 1:
        return False
    has_limits = texts[is_odd].str.match("[<>≤≥]").any() and (numbers[is_number] % 1).any()  # such as <0.5
    are_measurements = has_limits or is_number.sum() > max(_MOST_CODES, is_odd.sum())
    if not are_measurements and texts[is_odd].str.fullmatch(r"\d+ ?(\+|[-–] ?\d*)").all():
        return False
    is_odd_row, n_numbers = is_odd[codes] & (codes >= 0), is_number[codes[codes >= 0]].sum()
    n_entries = n_numbers + is_odd_row.sum()
    if is_odd.any() and (are_measurements or n_numbers >= _NEARLY_ALL * n_entries):
        raise ValueError(
            f"{_describe_first(column, is_odd_row)}, but {n_numbers:,} of its {n_entries:,} entries are "
            "numbers. Correct the others or make them missing (NaN). If the column is a category, say so "
            "with astype('category')."
        )
    return bool(are_measurements)


def holds_numbers(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind.startswith(("date", "time", "period")):
        raise ValueError(
            f"Column {column.name!r} holds {kind} values. Turn them into numbers, or drop the column."
        )
    if kind == "string":
        return _text_holds_numbers(column)
    return kind.startswith(("floating", "integer", "mixed", "decimal", "empty", "complex"))


def warn_ignored(column: pd.Series, is_ignored: NDArray, cause: str) -> None:
    if not is_ignored.any():
        return
    warning = UnseenValueWarning(
        f"{_describe_first(column, is_ignored)}, which the model has not seen{cause}. Such values count as "
        f"missing, here in {is_ignored.sum():,} of {counted(len(column), 'row')}."
    )
    warning.column, warning.rows = column.name, np.flatnonzero(is_ignored)
    # Python shows a warning once for each line that it points to, so that line must be the caller's.
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bmmjax."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def looks_like_ids(column: pd.Series) -> bool:
    """Whether text has too many different values to be a category."""
    distinct = column.nunique()
    return distinct > MAX_LEVELS or 10 < distinct == column.count()


def _levels(column: pd.Series) -> pd.Index:
    levels = pd.Index(np.asarray(column.dropna().unique(), object))
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if len(levels) > MAX_LEVELS or (looks_like_ids(column) and not is_declared):
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} different values in {len(column):,} rows, so it "
            "looks like an id or like numbers stored as text. Drop or convert it; a category has at most "
            f"{MAX_LEVELS} levels."
        )
    return levels


def _two_values(column: pd.Series) -> pd.Index | None:
    """The values of a numeric column that has exactly two, in more than ten entries."""
    numbers = as_numbers(column)
    distinct = pd.unique(observed := numbers[~np.isnan(numbers)])
    if len(observed) <= 10 or len(distinct) != 2:
        return None
    are_integers = pd.api.types.infer_dtype(column) == "integer" and np.abs(distinct).max() < 2**53
    return pd.Index(distinct, int if are_integers else float)


@np.errstate(over="ignore")
def _place_between(values: pd.Index, column: pd.Series) -> NDArray:
    """Each entry on the scale that has the first of two `values` at 0, and the second at 1."""
    if column.dtype.kind not in "biuf":  # it may have "True" for 1
        codes = find_labels(values, column)
        column = column.astype(object).mask(codes >= 0, values.to_numpy()[codes])
    # Halving keeps the difference of two huge numbers finite.
    numbers, (first, second) = as_numbers(column) / 2, values.to_numpy(float) / 2
    places = np.clip((numbers - first) / (second - first), -1e100, 1e100)
    nearest = np.where(places > 0.5, second, first)
    return np.where(np.abs(numbers - nearest) <= _FLOAT32_ERROR * np.abs(nearest), places > 0.5, places)


class Encoding(NamedTuple):
    """Numeric columns come first, and then the categorical ones. Constant columns are left out."""

    columns: pd.Index  # all that were given
    by_name: bool
    numeric: list[Any]
    centre: NDArray
    scale: NDArray
    rounding_variance: NDArray
    levels: dict[Any, pd.Index]  # of a numeric dtype only for the `two_valued` columns
    constants: dict[Any, Any]

    @property
    def used(self) -> list[Any]:
        return [*self.numeric, *self.levels]

    @property
    def two_valued(self) -> list[Any]:
        """Numeric columns that are modelled as categories. `_tables.two_valued` deals with new numbers."""
        return [name for name, levels in self.levels.items() if levels.dtype.kind in "iuf"]

    def align(self, x: Any, columns: pd.Index) -> pd.DataFrame:
        """x with the model's `columns`, by name if it and the training table are data frames."""
        frame = as_frame(x)
        if self.by_name and isinstance(x, pd.DataFrame):
            if absent := [name for name in self.used if name in columns and name not in frame]:
                raise ValueError(f"X has no column {absent[0]!r}. Add it, as NaN if its values are unknown.")
            return frame
        if frame.shape[1] != len(columns):
            raise ValueError(
                f"X has {frame.shape[1]} features, but bmmjax is expecting {len(columns)} features as input: "
                f"the model was fitted to {counted(len(columns), 'column')}. Give one row per case."
            )
        return frame.set_axis(columns, axis=1)

    def encode(self, frame: pd.DataFrame) -> NDArray:
        """Standard scores and category codes, with NaN for what is missing or absent.

        An unseen category is NaN too. It gives a warning, as does a new value in a constant column.
        """
        x, two_valued = np.full((len(frame), len(self.used)), np.nan), set(self.two_valued)
        for position, name in enumerate(self.used):
            if name not in frame:
                continue
            column = frame[name]
            if name in two_valued:
                x[:, position] = np.clip(_place_between(self.levels[name], column), 0, 1).round()
            elif name in self.levels:
                codes = find_labels(self.levels[name], column)
                warn_ignored(column, (codes < 0) & column.notna().to_numpy(), "")
                x[:, position] = np.where(codes < 0, np.nan, codes)
            else:
                with np.errstate(over="ignore"):
                    x[:, position] = (as_numbers(column) - self.centre[position]) / self.scale[position]
        for name, value in self.constants.items():
            if name in frame and not frame[name].isin([value]).all():
                is_given = (frame[name].notna() & ~frame[name].isin(_MISSING_AS_TEXT)).to_numpy()
                cause = f": in training it was always {'missing' if pd.isna(value) else value}"
                warn_ignored(frame[name], is_given & (find_labels([value], frame[name]) < 0), cause)
        return np.clip(x, -1e100, 1e100)

    def offsets(self, frame: pd.DataFrame) -> NDArray:
        """Shaped like the encoded rows: 0, or the offset of a new number in a `two_valued` column."""
        offsets, two_valued = np.zeros((len(frame), len(self.used))), set(self.two_valued)
        for position, name in enumerate(self.used):
            if name in two_valued and name in frame:
                places = np.nan_to_num(_place_between(self.levels[name], frame[name]))
                offsets[:, position] = np.minimum(places, 1 - places)
        return offsets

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
    half_range = distinct[-1] / 2 - distinct[0] / 2
    low, high = np.quantile(values / half_range, [0.05, 0.95])
    # A gross outlier must not set the scale, or all else would shrink to a point.
    margin = 2 * (high - low) or np.inf
    bulk = np.clip(values / half_range, low - margin, high + margin)
    centre, scale = half_range * bulk.mean(), half_range * np.ptp(bulk) * (bulk / np.ptp(bulk)).std()
    if is_strict and (is_far := np.abs(numbers - centre) / _WIDEST_RANGE >= scale).any():
        row = int(is_far.argmax())
        raise ValueError(
            f"{row_namer(column)(row)}, column {column.name!r} is {numbers[row]:g}, over "
            f"{_WIDEST_RANGE:,.0f} standard deviations from the rest. "
            "Make it missing if it is a code, or take logarithms."
        )
    step = min(np.median(np.diff(distinct) / scale), _WIDEST_RANGE)
    return centre, scale, step**2 / 12 + LEAST_ROUNDING_VARIANCE


def _make_encoding(frame: pd.DataFrame, by_name: bool, scalings: dict, levels: dict) -> Encoding:
    """The columns that have neither a scaling nor levels are constant."""
    centre, scale, variance = np.reshape(list(scalings.values()), (-1, 3)).T.astype(float)
    variance, used = np.append(variance, [0] * len(levels)), scalings | levels
    constants = {name: frame[name].bfill().iloc[0] for name in frame if name not in used}
    return Encoding(frame.columns, by_name, list(scalings), centre, scale, variance, levels, constants)


def learn_encoding(
    frame: pd.DataFrame, by_name: bool, always_numeric: Any = None, is_strict: bool = True
) -> Encoding:
    """A model that copes with gross outliers, and with no columns at all, need not be strict."""
    numeric, levels = {}, {}
    for name, column in frame.items():
        if not holds_numbers(column):
            if len(values := _levels(column)) > 1:
                levels[name] = values
        elif name != always_numeric and (values := _two_values(column)) is not None:
            levels[name] = values
        elif (scaling := _scaling(column, is_strict)) is not None:
            numeric[name] = scaling
    if is_strict and not numeric and not levels:
        raise ValueError(
            f"X has no usable columns: in its {counted(len(frame), 'sample')}, each is constant or missing. "
            "Give a column whose values differ."
        )
    return _make_encoding(frame, by_name, numeric, levels)


def learn_encoding_as(frame: pd.DataFrame, by_name: bool, kinds: tuple[str, ...]) -> Encoding:
    """Each column is "raw", "standardised" or a "category". Columns of numbers take the first `kinds`."""
    names = sorted(frame.columns, key=lambda name: not holds_numbers(frame[name]))
    numeric, levels = {}, {}
    for name, kind in zip(names, kinds, strict=True):
        if kind == "category":
            levels[name] = _levels(frame[name])
        else:
            scaling = _scaling(frame[name], True) if kind == "standardised" else (0, 1, 0)
            numeric[name] = scaling or (np.nan_to_num(frame[name].mean()), 1, LEAST_ROUNDING_VARIANCE)
    return _make_encoding(frame, by_name, numeric, levels)
