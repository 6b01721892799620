"""The checks of a classifier's table, labels and class priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d, validate_data

from bmmjax._tables.encoding import as_frame
from bmmjax._tables.row_labels import find_labels, row_namer

MAX_CLASSES = 1000
_MOST_FRACTIONS = 10


def checked_table(estimator: Any, X: Any, is_new: bool) -> Any:
    """A data frame as it is, and anything else as the array that scikit-learn's conventions allow."""
    has_names = hasattr(estimator, "feature_names_in_")
    if is_new and has_names and isinstance(X, pd.Series) and set(estimator.feature_names_in_) <= set(X.index):
        return X.to_frame().T  # one row of a data frame
    if isinstance(X, pd.DataFrame):
        return X
    if np.ma.isMaskedArray(X) or (is_new and has_names):  # matched by position, without a warning
        return as_frame(X).to_numpy()
    table = np.asarray(X, object) if isinstance(X, list | tuple) else X
    return validate_data(estimator, table, reset=not is_new, dtype=None, ensure_all_finite=False)


def encode_labels(y: Any, n_rows: int) -> tuple[NDArray, NDArray]:
    """The sorted classes, and each row's position among them."""
    if y is None:
        raise ValueError(
            "The classifier requires y to be passed, but the target y is None. Give one label per row."
        )
    if isinstance(y, list | tuple) and len(set(map(type, y))) > 1:
        y = pd.Series(y, dtype=object)
    is_mixed = isinstance(y, pd.Series) and "mixed" in pd.api.types.infer_dtype(y)
    values = np.asarray(y.infer_objects() if isinstance(y, pd.Series) and not is_mixed else y)
    values = values if values.ndim == 1 else column_or_1d(values, warn=True)
    if len(values) != n_rows:
        raise ValueError(f"y has {len(values):,} labels for {n_rows:,} rows. Give one label per row.")
    codes, _ = pd.factorize(values, sort=True)
    is_bad = (codes < 0) | (np.isinf(values) if values.dtype.kind == "f" else False)
    if is_bad.any():
        raise ValueError(
            f"{row_namer(y)(int(is_bad.argmax()))}, the label is missing (NaN) or infinite. "
            "Label the row, or drop it."
        )
    classes = values[np.unique(codes, return_index=True)[1]]
    if classes.dtype.kind in "fc" and len(classes) > _MOST_FRACTIONS and (classes != classes.round()).any():
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(classes):,} different values. "
            "Cut it into classes, or use DPMixtureRegressor."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that it holds the labels, or merge rare classes."
        )
    return classes, codes


def class_priors(priors: Any, classes: NDArray) -> NDArray:
    """From "uniform", one weight per class in their order, or a mapping from class to weight."""
    if isinstance(priors, str) and priors == "uniform":
        priors = np.ones(len(classes))
    elif isinstance(priors, Mapping | pd.Series):
        given = dict(priors)
        positions = find_labels(list(given), classes)
        if absent := classes[positions < 0].tolist():
            raise ValueError(f"priors has no weight for the class {absent[0]!r}. Give one for every class.")
        priors = np.array(list(given.values()), object)[positions].tolist()
    weights = pd.to_numeric(np.ravel(np.asarray(priors, object)), errors="coerce").astype(float)
    if len(weights) != len(classes) or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ValueError(
            f"priors is {priors!r}, but must be 'uniform' or a weight of at least 0 for each of the "
            f"{len(classes)} classes, not all 0."
        )
    return weights / weights.sum()
