"""What scikit-learn expects of an estimator whose tables may hold text and missing values."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator


class TableEstimator(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _record_columns(self, columns: pd.Index) -> None:
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, object)


class FittedRepr(BaseEstimator):
    """Unfitted, an estimator prints as the call that makes it. Fitted, it adds `_headline()`."""

    def _headline(self) -> str:
        raise NotImplementedError

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = super().__repr__(N_CHAR_MAX)
        warning = "" if getattr(self, "converged_", True) else ", NOT converged"
        try:
            return f"<{call}: {self._headline()}{warning}>"
        except AttributeError:  # not fitted, or a fit was interrupted
            return call
