"""Regression as the conditional distribution of a joint mixture."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bmmjax import partitions
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import proportion
from bmmjax._runtime.wording import counted
from bmmjax._tables import two_valued
from bmmjax._tables.distributed import all_rows, representatives
from bmmjax._tables.encoding import as_frame
from bmmjax._tables.row_labels import check_same_order, row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.mixtures import ConjugateKernel, Kernel, options, predictive
from bmmjax.mixtures.base_estimator import MixtureEstimator
from bmmjax.mixtures.methods import run_method
from bmmjax.mixtures.predictive import NewRows

if TYPE_CHECKING:
    import xarray

_TARGET = "<y>"
_DRAWS_SUMMARISED = 100


def _target(X: Any, y: Any, n_rows: int) -> NDArray:
    if y is None:
        raise ValueError("The regressor requires y to be passed, but the target y is None. Give one per row.")
    check_same_order(X, y, ("X", "y"))
    numbers = checks.as_numbers(y, "y")
    numbers = column_or_1d(numbers, warn=True) if numbers.shape == (n_rows, 1) else numbers
    values = checks.as_column(numbers, "y", n_rows).astype(float)
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(f"{row_namer(y)(is_finite.argmin())}, y is missing or infinite. Drop the row.")
    return values


def _can_regress(kernel: Any) -> bool:
    if not isinstance(kernel, Kernel):
        return kernel != "known variance"
    return kernel.is_conjugate and type(kernel.factors[0]).conditional is not ConjugateKernel.conditional  # type: ignore[attr-defined]


@on_device
class DPMixtureRegressor(RegressorMixin, MixtureEstimator):
    """The distribution of a number y given X, from a Dirichlet-process mixture of (y, X).

    p(y | x) = Σ_k w_k f(x, y | θ_k) / Σ_k w_k f(x | θ_k), with both sums averaged over the posterior.

    Each cluster is a linear regression, and a row weighs the clusters by how well they explain its x. The
    result can bend, change its spread and have several modes. X may have categories and missing values.
    The options are those of `DPMixture`, but the "auto" kernel is a plain normal one.
    A kernel object takes y as its first column.

    >>> x = np.linspace(-3, 3, 120)
    >>> model = DPMixtureRegressor().fit(x, np.abs(x) + np.random.default_rng(0).normal(0, 0.1, 120))
    >>> model.predict([-2, 2]).round().tolist()
    [2.0, 2.0]
    """

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        if not _can_regress(self.kernel):
            raise ValueError(f"kernel is {self.kernel!r}, which cannot regress. Use 'full' or 'diagonal'.")
        check_same_order(X, groups, ("X", "groups"))
        frame = as_frame(X)
        # The target goes first, which is the column that a kernel's conditional is about.
        frame = pd.concat([pd.Series(_target(X, y, len(frame)), frame.index, name=_TARGET), frame], axis=1)
        sample = all_rows(frame.iloc[representatives(frame)])
        if sample[_TARGET].nunique() < 2:
            raise ValueError(
                f"y is constant in its {counted(len(frame), 'sample')}, so there is nothing to predict. "
                "Give rows whose y differ."
            )
        encoding = options.encoding_for(self.kernel, sample, isinstance(X, pd.DataFrame), _TARGET)
        data, sampler, plan = self._prepare(frame, encoding, groups)
        self._keep(run_method(self.method, data, sampler, plan))
        self._record_columns(frame.columns[1:])
        labels = partitions.point_estimate(self._run.draws.flat(_DRAWS_SUMMARISED).labels)
        self._clusters = self._describe(data.x, labels)
        return self

    def _headline(self) -> str:
        sizes = self._clusters["size"]
        return f"{counted(len(sizes), 'local regression')} for {counted(sizes.sum(), 'row')}"

    def summary(self) -> pd.DataFrame:
        """One row per cluster of (y, X), each with a separate regression. The target is called `<y>`."""
        check_is_fitted(self)
        return self._clusters.copy()

    def _means(self, x: NDArray, positions: NDArray) -> NDArray:
        return predictive.average(
            self._run.sampler.kernel, self._mixture.components, None, NewRows(x, positions)
        )[1][:, 0]

    def _encode(self, X: Any, groups: Any) -> tuple[NDArray, NDArray, NDArray]:
        """The encoded rows without y, their groups' positions, and how far each row's standardised y is
        shifted by new numbers in two-valued columns."""
        check_is_fitted(self)
        check_same_order(X, groups, ("X", "groups"))
        frame = self._encoding.align(X, self._encoding.columns[1:]).drop(columns=_TARGET, errors="ignore")
        x, positions = self._encoding.encode(frame), self._group_positions(groups, len(frame))
        offsets = self._encoding.offsets(frame)
        shift = two_valued.linear_shift(lambda x, rows: self._means(x, positions[rows]), x, offsets)
        return x, positions, shift

    def _in_units(self, standardised: NDArray) -> NDArray:
        return self._encoding.centre[0] + self._encoding.scale[0] * standardised

    def predict(self, X: Any, *, groups: Any = None) -> NDArray:
        """The mean of y given each row."""
        x, positions, shift = self._encode(X, groups)
        return self._in_units(self._means(x, positions) + shift)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> float:
        """The coefficient of determination, R²."""
        means = self.predict(X, groups=groups)
        return float(r2_score(_target(X, y, len(means)), means, sample_weight=sample_weight))

    def predict_quantiles(
        self, X: Any, quantiles: Any = (0.025, 0.5, 0.975), *, groups: Any = None
    ) -> NDArray:
        """Quantiles of y given each row, as (rows, quantiles)."""
        levels = [proportion(level, "a quantile") for level in np.ravel(quantiles).tolist()]
        x, positions, shift = self._encode(X, groups)
        scores = predictive.conditional_quantiles(
            self._run.sampler.kernel, self._mixture.components, levels, NewRows(x, positions)
        )
        return self._in_units(scores + shift[:, None])

    def _with_target(self, X: Any, y: Any, groups: Any) -> tuple[NewRows, NewRows]:
        """The encoded rows with y, and without it."""
        x, positions, shift = self._encode(X, groups)
        scores = self._encoding.encode(pd.DataFrame({_TARGET: _target(X, y, len(x))}))[:, 0]
        return NewRows(np.c_[scores - shift, x[:, 1:]], positions), NewRows(x, positions)

    def log_density(self, X: Any, y: Any, *, groups: Any = None) -> NDArray:
        """ln p(y | x) for each row, in the units of y."""
        joint, marginal = (
            predictive.log_densities(self._run.sampler.kernel, self._mixture.components, new)
            for new in self._with_target(X, y, groups)
        )
        return joint - marginal - np.log(self._encoding.scale[0])

    def to_arviz(self, X: Any, y: Any, *, groups: Any = None) -> "xarray.DataTree":
        """`posterior_`, with ln p(y | x) of each training row under each draw, for `az.loo`."""
        both = self._with_target(X, y, groups)
        self._check_training_rows(len(both[0].x))
        joint, marginal = (predictive.over_draws(self._run, self._run.draws.flat(), new) for new in both)
        return self._for_arviz(joint - marginal - np.log(self._encoding.scale[0]), as_frame(X).index, "row")
