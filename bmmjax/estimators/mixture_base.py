"""What the Dirichlet-process estimators share: options, fitting and diagnostics."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bmmjax.estimators import mixture_options as options
from bmmjax.estimators.cluster_sums import describe_clusters
from bmmjax.estimators.count_checks import row_namer
from bmmjax.estimators.mixture_limits import check_draws_fit
from bmmjax.estimators.shared_tables import all_labels, gaps_anywhere
from bmmjax.estimators.table_encoding import Encoding
from bmmjax.estimators.table_estimator import TableEstimator
from bmmjax.mixtures.gibbs import Sampler
from bmmjax.mixtures.rows import make_rows
from bmmjax.numerics.checks import choice
from bmmjax.numerics.devices import device_name, job_devices
from bmmjax.runs import predictive, processes
from bmmjax.runs.chains import run_gibbs
from bmmjax.runs.draws import Run

if TYPE_CHECKING:
    import xarray


def _group_labels(groups: Any, n_rows: int) -> pd.Series:
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has shape {np.shape(groups)} for {n_rows:,} rows. Give one label a row.")
    labels = (
        groups
        if isinstance(groups, pd.Series)
        else pd.Series(groups if isinstance(groups, list) else np.asarray(groups))
    )
    if labels.isna().any():
        raise ValueError(
            f"{row_namer(labels)(labels.isna().argmax())}, the group is missing. Give the row a "
            "label, or drop it."
        )
    return labels.astype(object)


def _number_groups(groups: Any, n_rows: int) -> tuple[NDArray, pd.Index]:
    codes, own = pd.factorize(_group_labels(groups, n_rows))
    names = all_labels(own).unique()
    return names.get_indexer(own)[codes], names


def _trouble(run: Run, can_grow: bool) -> str | None:
    if run.is_full and can_grow:
        return (
            f"The clusters fill the truncation of {run.sampler.n_components} components. Raise "
            "max_components "
            "(n_components for NUTS and SVI), or transform skewed columns, which take many clusters "
            "to describe."
        )
    if run.diagnostics.converged:
        return None
    r_hat, within, between = run.diagnostics
    worst = max(r_hat, key=r_hat.__getitem__)
    return (
        f"The chains still disagree after {run.sweeps:,} sweeps: R-hat is {r_hat[worst]:.2f} for "
        f"{worst}, and partitions "
        f"agree at {between:.2f} between chains against {within:.2f} within. Densities and "
        "predictions average over "
        "the chains, but the clusters may be one of several answers. Raise max_sweeps, or use fewer columns."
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


class MixtureEstimator(SampledEstimator):
    """The options are described under `DPMixture`."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "auto",
        variance: Any = None,
        prior: str = "dirichlet process",
        concentration: float | None = None,
        discount: float = 0.25,
        method: str = "gibbs",
        n_chains: int = 4,
        n_sweeps: int | None = None,
        max_sweeps: int | None = None,
        max_components: int = 128,
        start: str = "many",
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.variance = variance
        self.prior = prior
        self.concentration = concentration
        self.discount = discount
        self.method = method
        self.n_chains = n_chains
        self.n_sweeps = n_sweeps
        self.max_sweeps = max_sweeps
        self.max_components = max_components
        self.start = start
        self.random_state = random_state
        self.progress = progress
        self.device = device_name(device)
        self.checkpoint = checkpoint

    def _sample_posterior(self, frame: pd.DataFrame, encoding: Encoding, groups: Any) -> NDArray:
        """Returns the encoded rows."""
        x, chosen, n_rows = encoding.encode(frame), self.get_params(), sum(processes.gather(len(frame)))
        method = choice(self.method, "method", ("gibbs", "nuts", "svi"))
        if method != "gibbs" and (self.checkpoint is not None or len(job_devices()) > 1):
            raise ValueError(f"method is {method!r}, but checkpoints and several devices need 'gibbs'.")
        codes, names = (None, None) if groups is None else _number_groups(groups, len(x))
        check_draws_fit(chosen, encoding, n_rows, 1 if names is None else len(names))
        sampler = Sampler(
            options.make_kernel(self.kernel, self.variance, encoding).for_data(gaps_anywhere(x)),
            options.make_prior(
                self.prior, self.concentration, self.discount, None if names is None else len(names)
            ),
            options.first_truncation(chosen),
        )
        plan, rows = (
            options.make_plan(chosen, n_rows, x.shape[1]),
            make_rows(x, codes, encoding.cell_variance),
        )
        if method == "gibbs":
            run = run_gibbs(rows, sampler, plan)
        else:
            from bmmjax.runs.gradient_inference import run_gradient_method

            run = run_gradient_method(method, x, codes, rows, sampler, plan)

        self._encoding, self._seed, self.groups_ = encoding, plan.seed, names
        self._terms = predictive.make_terms(run, predictive.thinned(run))
        self._record_run(run, can_grow=self.prior != "finite")
        return x

    def _describe(self, x: NDArray, labels: NDArray) -> pd.DataFrame:
        """`labels` are those of all processes' rows."""
        return describe_clusters(x, self._encoding, labels[processes.own_part(len(x))], labels.max() + 1)

    def _group_positions(self, groups: Any, n_rows: int) -> NDArray:
        """Rows without a group come from the training rows as a whole, and an unseen label is a new group."""
        if groups is None:
            return np.full(n_rows, predictive.POOLED)
        if self.groups_ is None:
            raise ValueError(
                "groups is given, but the model was fitted without groups. Drop it, or fit with groups=."
            )
        labels = _group_labels([groups] * n_rows if np.ndim(groups) == 0 else groups, n_rows)
        positions = self.groups_.get_indexer(labels)
        return np.where(positions < 0, predictive.NEW_GROUP, positions)
