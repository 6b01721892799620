"""What the estimators that run chains share: their traces, the verdict on convergence, and WAIC."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bmmjax._tables.base_estimator import TableEstimator
from bmmjax.mixtures.draws import Run

if TYPE_CHECKING:
    import xarray


def _trouble(run: Run, can_grow: bool, doubt: str) -> str | None:
    if run.is_full and can_grow:
        return (
            f"The clusters fill the truncation of {run.sampler.n_components} components. Raise "
            "max_components, or n_components for NUTS and SVI."
        )
    if run.diagnostics.converged:
        return None
    failures = "; ".join(run.diagnostics.failed_tests())
    return (
        f"The chains still disagree after {run.sweeps:,} sweeps: {failures}. {doubt}"
        "Densities and predictions average over the chains, but the clusters may be one of several answers. "
        "Raise max_sweeps, or use fewer columns."
    )


def pointwise_waic(log_densities: NDArray) -> tuple[NDArray, NDArray]:
    """From (draws, cases): each case's log of its mean density, and the variance of its log-density."""
    return logsumexp(log_densities, axis=0) - np.log(len(log_densities)), log_densities.var(axis=0, ddof=1)


def waic_table(fit: NDArray, penalty: NDArray) -> pd.Series:
    elpd = fit - penalty
    error = np.sqrt(len(elpd) * elpd.var())
    return pd.Series(
        {"waic": -2 * elpd.sum(), "elpd": elpd.sum(), "standard_error": error, "p_waic": penalty.sum()}
    )


class SampledEstimator(TableEstimator):
    """An estimator that keeps the run of its chains."""

    _can_distribute = True

    def _record_run(self, run: Run, can_grow: bool, doubt: str = "") -> None:
        self._run = run
        self.n_components_, self.n_iter_ = run.sampler.n_components, run.sweeps
        trouble = _trouble(run, can_grow, doubt)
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
        """Each trace's R-hat and effective sample size, and how well the chains' partitions agree."""
        check_is_fitted(self)
        found, values = self._run.diagnostics, dict[str, float]()
        for name in found.r_hat:
            values |= {f"r_hat_{name}": found.r_hat[name], f"ess_{name}": found.effective_size[name]}
        values |= {
            "agreement_within_chains": found.within_chains,
            "agreement_between_chains": found.between_chains,
        }
        if found.between_halves is not None:
            values["agreement_between_halves"] = found.between_halves
        return pd.Series(values)

    def _for_arviz(self, log_likelihood: NDArray, cases: pd.Index, dimension: str) -> "xarray.DataTree":
        """`log_likelihood` is (draws, cases), for draws that are evenly `spaced`."""
        import xarray

        # ArviZ wants chains of one length.
        chain, draw = np.divmod(self._run.draws.spaced(len(log_likelihood)), self.posterior_.sizes["draw"])
        length = np.bincount(chain).min()
        kept = np.searchsorted(chain, np.unique(chain))[:, None] + np.arange(length)
        axes, coordinates = ("chain", "draw"), {"chain": np.unique(chain), "draw": np.arange(length)}
        traces = {name: (axes, x[chain[kept], draw[kept]]) for name, x in self._run.draws.traces().items()}
        pointwise = {"x": ((*axes, dimension), log_likelihood[kept])}
        groups = {
            "posterior": xarray.Dataset(traces, coordinates),
            "log_likelihood": xarray.Dataset(
                pointwise, coordinates | {dimension: cases.to_flat_index().to_numpy()}
            ),
        }
        return xarray.DataTree.from_dict(groups)
