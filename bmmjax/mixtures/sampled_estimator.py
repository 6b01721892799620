"""What the estimators that run chains share: their traces, and the verdict on convergence."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bmmjax._tables.base_estimator import TableEstimator
from bmmjax.mixtures.draws import Run

if TYPE_CHECKING:
    import xarray


def _trouble(run: Run, can_grow: bool) -> str | None:
    if run.is_full and can_grow:
        return (
            f"The clusters fill the truncation of {run.sampler.n_components} components. Raise "
            "max_components (n_components for NUTS and SVI), or transform skewed columns, which take many "
            "clusters to describe."
        )
    if run.diagnostics.converged:
        return None
    r_hat, within, between = run.diagnostics
    worst = max(r_hat, key=r_hat.__getitem__)
    return (
        f"The chains still disagree after {run.sweeps:,} sweeps: R-hat is {r_hat[worst]:.2f} for {worst}, "
        f"and partitions agree at {between:.2f} between chains against {within:.2f} within. Densities and "
        "predictions average over the chains, but the clusters may be one of several answers. Raise "
        "max_sweeps, or use fewer columns."
    )


class SampledEstimator(TableEstimator):
    """An estimator that keeps the run of its chains."""

    _can_distribute = True

    def _record_run(self, run: Run, can_grow: bool) -> None:
        self._run = run
        self.n_components_, self.n_iter_ = run.sampler.n_components, run.sweeps
        trouble = _trouble(run, can_grow)
        self.converged_ = trouble is None
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=5)

    @property
    def posterior_(self) -> "xarray.Dataset":
        """Traces that do not depend on label names, by `chain` and `draw`, for ArviZ."""
        import xarray

        check_is_fitted(self)
        traces = self._run.draws.traces()
        coordinates = dict(zip(("chain", "draw"), map(np.arange, traces["n_clusters"].shape), strict=True))
        return xarray.Dataset(
            {name: (("chain", "draw"), values) for name, values in traces.items()}, coordinates
        )

    @property
    def diagnostics_(self) -> pd.Series:
        """Split R-hat of each trace, and the adjusted Rand index of draws within and between chains."""
        check_is_fitted(self)
        r_hat, within, between = self._run.diagnostics
        values = {f"r_hat_{name}": value for name, value in r_hat.items()}
        return pd.Series(values | {"agreement_within_chains": within, "agreement_between_chains": between})
