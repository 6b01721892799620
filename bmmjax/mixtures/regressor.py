"""Regression as the conditional distribution of a joint mixture."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bmmjax import partitions
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import proportion
from bmmjax._runtime.wording import counted
from bmmjax._tables.base_estimator import FittedRepr
from bmmjax._tables.distributed import all_rows, representatives
from bmmjax._tables.encoding import as_frame, learn_encoding
from bmmjax._tables.row_labels import check_same_order, row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.mixtures import predictive
from bmmjax.mixtures.base_estimator import MixtureEstimator

_TARGET = "<y>"
_DRAWS_SUMMARISED = 100


def _with_target(frame: pd.DataFrame, y: Any) -> pd.DataFrame:
    """The target goes first, which is the column that a kernel's conditional is about."""
    values = checks.as_column(y, "y", len(frame)).astype(float)
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(f"{row_namer(y)(is_finite.argmin())}, y is missing or infinite. Drop the row.")
    return pd.concat([pd.Series(values, frame.index, name=_TARGET), frame], axis=1)


@on_device
class DPMixtureRegressor(RegressorMixin, FittedRepr, MixtureEstimator):
    """The distribution of a number y given X, from a Dirichlet-process mixture of (y, X).

    p(y | x) = Σ_k w_k f(x, y | θ_k) / Σ_k w_k f(x | θ_k), with both sums averaged over the posterior.

    Each cluster is a linear regression, and a row weighs the clusters by how well they explain its x. The
    result can bend, change its spread and have several modes. X may have categories and missing values.
    The options are those of `DPMixture`.

    >>> x = np.linspace(-3, 3, 120)
    >>> model = DPMixtureRegressor().fit(x, np.abs(x) + np.random.default_rng(0).normal(0, 0.1, 120))
    >>> model.predict([-2, 2]).round().tolist()
    [2.0, 2.0]
    """

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        if self.kernel == "known variance":
            raise ValueError("kernel is 'known variance', which cannot regress. Use 'full' or 'diagonal'.")
        check_same_order(X, y, ("X", "y"))
        check_same_order(X, groups, ("X", "groups"))
        frame = _with_target(as_frame(X), y)
        sample = all_rows(frame.iloc[representatives(frame)])
        if sample[_TARGET].nunique() < 2:
            raise ValueError("y is constant, so there is nothing to predict. Give rows whose y differ.")
        encoding = learn_encoding(sample, isinstance(X, pd.DataFrame), _TARGET)
        x = self._sample_posterior(frame, encoding, groups)
        self._record_columns(frame.columns[1:])
        labels = partitions.point_estimate(self._run.draws.flat(_DRAWS_SUMMARISED).labels)
        self._clusters = self._describe(x, labels)
        return self

    def _headline(self) -> str:
        sizes = self._clusters["size"]
        return f"{counted(len(sizes), 'local regression')} for {counted(sizes.sum(), 'row')}"

    def summary(self) -> pd.DataFrame:
        """One row a cluster of (y, X), each with a regression of its own. The target is called `<y>`."""
        check_is_fitted(self)
        return self._clusters.copy()

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._encoding.align(X, self._encoding.columns[1:])

    def _encode(self, frame: pd.DataFrame, groups: Any) -> tuple[NDArray, NDArray]:
        return self._encoding.encode(frame), self._group_positions(groups, len(frame))

    def _in_units(self, standardised: NDArray) -> NDArray:
        return self._encoding.centre[0] + self._encoding.scale[0] * standardised

    def predict(self, X: Any, *, groups: Any = None) -> NDArray:
        """The mean of y given each row."""
        rows = self._encode(self._frame(X), groups)
        return self._in_units(predictive.average(self._run.sampler.kernel, self._terms, None, *rows)[1][:, 0])

    def predict_quantiles(
        self, X: Any, quantiles: Any = (0.025, 0.5, 0.975), *, groups: Any = None
    ) -> NDArray:
        """Quantiles of y given each row, as (rows, quantiles)."""
        levels = [proportion(level, "a quantile") for level in np.ravel(quantiles).tolist()]
        rows = self._encode(self._frame(X), groups)
        kernel = self._run.sampler.kernel
        return self._in_units(predictive.conditional_quantiles(kernel, self._terms, levels, *rows))

    def log_density(self, X: Any, y: Any, *, groups: Any = None) -> NDArray:
        """ln p(y | x) for each row, in the units of y."""
        check_same_order(X, y, ("X", "y"))
        frame = self._frame(X)
        kernel, no_values = self._run.sampler.kernel, np.empty((len(self._terms.draw), 0))
        joint, marginal = (
            predictive.average(kernel, self._terms, no_values, *self._encode(table, groups))[0]
            for table in (_with_target(frame, y), frame)
        )
        return joint - marginal - np.log(self._encoding.scale[0])
