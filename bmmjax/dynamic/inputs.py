"""A long table or an array as the (subjects, times, columns) numbers that the panel sampler reads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax._runtime.devices import is_distributed
from bmmjax._tables.distributed import all_labels, all_rows, representatives
from bmmjax._tables.encoding import LEAST_ROUNDING_VARIANCE, Encoding, as_frame
from bmmjax._tables.row_labels import find_labels
from bmmjax.dynamic.waves import bin_times, name_rows, read_times, refuse_thin_times
from bmmjax.mixtures import Kernel
from bmmjax.mixtures.options import encoding_for

MAX_VISITS = 20_000_000


class Layout(NamedTuple):
    """How a table says whose row is which, and when."""

    subject: Any
    time: Any
    period: Any
    repeats: str


class Visits(NamedTuple):
    """The rows of a long table, with the position of each one's subject and time."""

    features: pd.DataFrame
    subject: NDArray
    time: NDArray
    subjects: pd.Index
    times: pd.Index


def _long_table(array: Any, layout: Layout) -> pd.DataFrame:
    array = np.ma.filled(array.astype(float), np.nan) if isinstance(array, np.ma.MaskedArray) else array
    array = np.asarray(array, object if isinstance(array, list | tuple) else None)
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(
            f"X has shape {array.shape}. Give a long data frame, or an array of subjects × times × features "
            "with NaN for what is missing."
        )
    table = pd.DataFrame(array.reshape(array.shape[0] * array.shape[1], -1)).infer_objects()
    table[layout.subject], table[layout.time] = np.divmod(table.index, array.shape[1])
    return table


def _key_column(frame: pd.DataFrame, name: Any, role: str) -> pd.Series:
    if name not in frame and name not in frame.index.names:
        raise ValueError(
            f"X has no column {name!r}. Its columns are {frame.columns[:20].tolist()}. Give one row for each "
            f"subject and time, and name the column of {role}s with {role}=."
        )
    column = frame[name] if name in frame else pd.Series(frame.index.get_level_values(name), frame.index)
    blanks = [value for value in column.unique() if isinstance(value, str) and not value.strip()]
    if (is_missing := (column.isna() | column.isin(blanks)).to_numpy()).any():
        raise ValueError(
            f"The {role} ({name!r}) is missing in {name_rows(frame.index, is_missing)}. "
            "Fill it in, or drop the rows."
        )
    return column


def _feature_columns(frame: pd.DataFrame, features: Any, layout: Layout) -> pd.DataFrame:
    if features is None:
        return frame.drop(columns=[layout.subject, layout.time], errors="ignore")
    names = [features] if np.ndim(features) == 0 else list(features)
    if absent := [name for name in names if name not in frame]:
        raise ValueError(f"X has no column {absent[0]!r}. Its columns are {frame.columns[:20].tolist()}.")
    if keys := [name for name in names if name in (layout.subject, layout.time)]:
        raise ValueError(f"features includes {keys[0]!r}, which is the subject or the time. Leave it out.")
    return as_frame(frame[names], "features")


def refuse_repeats(
    subjects: pd.Series, times: pd.Series, layout: Layout, name: Callable[[NDArray], str]
) -> None:
    """`name` names the rows that a mask chooses."""
    keys = pd.DataFrame({"subject": subjects.array, "time": bin_times(times, layout.period).array})
    if layout.repeats == "error" and (is_repeat := keys.duplicated()).any():
        subject, time = (keys[key][is_repeat.idxmax()] for key in keys)
        same = ((keys.subject == subject) & (keys.time == time)).to_numpy()
        others = is_repeat.sum() - same.sum() + 1
        remedy = "Choose a shorter period" if times[same].is_unique else "Keep one of them"
        raise ValueError(
            f"Subject {subject} has duplicate rows at time {time}: {name(same)}"
            + f" (and {others:,} more elsewhere)" * bool(others)
            + f". {remedy}, or average them with repeats='mean'."
        )


def _times_as_fitted(column: pd.Series, fitted: pd.Index | None) -> pd.Series:
    """Times that an ordered Categorical ordered in the fit keep that order, whatever their dtype now."""
    if isinstance(fitted, pd.CategoricalIndex) and ((positions := find_labels(fitted, column)) >= 0).all():
        return pd.Series(fitted[positions], column.index, name=column.name)
    # As a float32, 0.7 lies just below the bin that starts at 0.7.
    return column.astype(str).astype(float) if column.dtype == np.float32 else column


def read_visits(X: Any, layout: Layout, features: Any, fitted_times: pd.Index | None = None) -> Visits:
    if layout.subject == layout.time:
        raise ValueError(f"subject and time are both {layout.time!r}. Name two different columns.")
    frame = as_frame(X) if isinstance(X, pd.DataFrame) else _long_table(X, layout)
    subjects = _key_column(frame, layout.subject, "subject")
    exact = read_times(_times_as_fitted(_key_column(frame, layout.time, "time"), fitted_times))
    refuse_repeats(subjects, exact, layout, functools.partial(name_rows, frame.index))
    waves = bin_times(exact, layout.period)
    (subject, names), (time, times) = (pd.factorize(keys, sort=True) for keys in (subjects, waves))
    columns = _feature_columns(frame, features, layout)
    return Visits(columns, subject, time, names.rename(layout.subject), times.rename(layout.time))


def check_for_fitting(visits: Visits) -> None:
    if len(visits.subjects) == 1:
        raise ValueError(f"There is one subject, {visits.subjects[0]}. Clustering needs at least two.")
    n_times = len(visits.times)
    distinct = np.unique(visits.subject * n_times + visits.time)
    refuse_thin_times(np.bincount(distinct % n_times), len(visits.subjects), visits.times)
    if len(visits.subjects) * n_times > MAX_VISITS:
        raise ValueError(
            f"{len(visits.subjects):,} subjects × {n_times:,} times is more than {MAX_VISITS:,}. Bin the "
            "times with period=, or fit to some of the subjects and predict the others."
        )


def _arrange(rows: NDArray, visits: Visits, n_numeric: int) -> NDArray:
    """The rows of one visit become the mean of each number, and the last of each category."""
    grouped = pd.DataFrame(rows).groupby(visits.subject * len(visits.times) + visits.time)
    means, x = grouped.mean(), np.full((len(visits.subjects) * len(visits.times), rows.shape[1]), np.nan)
    x[means.index] = np.where(np.arange(rows.shape[1]) < n_numeric, means, grouped.last())
    return x.reshape(len(visits.subjects), len(visits.times), -1)


class PanelEncoding(NamedTuple):
    """Each time has its own centre, so that a trend that all subjects share does not look like variance."""

    columns: Encoding
    centres: NDArray  # (times, columns), in encoded units; 0 for categories

    def encode(self, visits: Visits) -> NDArray:
        return (
            _arrange(self.columns.encode(visits.features), visits, len(self.columns.numeric)) - self.centres
        )

    def decode(self, x: NDArray) -> pd.DataFrame:
        """One row for each subject and time, of the columns that the model uses."""
        rows, columns = (x + self.centres).reshape(-1, x.shape[2]), self.columns
        table = columns.decode(np.nan_to_num(rows))[columns.used]
        return table.mask(np.isnan(rows))


def _centres_and_deviation(x: NDArray) -> tuple[NDArray, float]:
    """Of one (subjects, times) column. Gross outliers set neither."""
    table = pd.DataFrame(x)
    medians = table.median().fillna(0).to_numpy()
    gaps = table - medians
    margin = 3 * np.nanquantile(gaps.abs(), 0.9) or np.inf
    bulk = gaps.clip(-margin, margin)
    shifts = bulk.mean().fillna(0).to_numpy()
    # A column that varies only with time has no variance left.
    return medians + shifts, max(np.nanstd(bulk - shifts), 1e-6)


def learn_panel_encoding(visits: Visits, by_name: bool, kernel: Any) -> PanelEncoding:
    pooled = encoding_for(kernel, visits.features, by_name)
    x = _arrange(pooled.encode(visits.features), visits, len(pooled.numeric))
    if (is_empty := np.isnan(x).all(axis=(0, 2))).any():
        raise ValueError(
            f"No subject has a value at time {visits.times[is_empty.argmax()]}. Leave that time out."
        )
    centres, deviation = np.zeros(x.shape[1:]), np.ones(x.shape[2])
    for j in range(len(pooled.numeric)):
        if not isinstance(kernel, Kernel) or kernel.column_kinds[j] == "standardised":
            centres[:, j], deviation[j] = _centres_and_deviation(x[..., j])
    scale = pooled.scale * deviation[: len(pooled.numeric)]
    # The floor belongs to the new scale. On that of a steep trend it would swamp the clusters.
    floor = np.minimum(pooled.rounding_variance, LEAST_ROUNDING_VARIANCE)
    variance = (pooled.rounding_variance - floor) / deviation**2 + floor
    return PanelEncoding(pooled._replace(scale=scale, rounding_variance=variance), centres / deviation)


def unchanging_columns(visits: Visits) -> list[Any]:
    """Those that differ only between subjects, if any other column varies. They would count at every time."""
    varying = visits.features.loc[:, visits.features.nunique() > 1]
    grouped = varying.groupby(visits.subject)
    is_fixed = (grouped.nunique() <= 1).all() & ((grouped.count() > 1).mean() > 0.5)
    return [] if is_fixed.all() else varying.columns[is_fixed].tolist()


def share_visits(visits: Visits, are_named: bool) -> tuple[pd.Index, Visits]:
    """The subjects of all processes, and the visits from which the encoding is learned."""
    if not is_distributed():
        return visits.subjects, visits
    if len(set(processes.gather(str(list(map(str, visits.times)))))) > 1:
        raise ValueError(
            "The processes have different times. Give each a row at every time, even one without values."
        )
    subjects = all_labels(visits.subjects)
    subjects = subjects if are_named else pd.RangeIndex(len(subjects), name=subjects.name)
    if subjects.has_duplicates:
        raise ValueError(
            f"Subject {subjects[subjects.duplicated()][0]} is in two processes. Give all its rows to one."
        )
    chosen = representatives(visits.features, visits.subject)
    first = processes.local_part(len(visits.subjects)).start
    kept, subject = np.unique(processes.concatenate(first + visits.subject[chosen]), return_inverse=True)
    features, time = all_rows(visits.features.iloc[chosen]), processes.concatenate(visits.time[chosen])
    return subjects, Visits(features, subject, time, subjects[kept], visits.times)
