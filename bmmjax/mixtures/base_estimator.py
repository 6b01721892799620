"""What `DPMixture` and `DPMixtureRegressor` share: options, groups and fitting."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax._runtime.devices import job_devices
from bmmjax._runtime.options import choice
from bmmjax._tables.cluster_sums import describe_clusters
from bmmjax._tables.distributed import all_labels, gaps_anywhere
from bmmjax._tables.encoding import Encoding
from bmmjax._tables.row_labels import find_labels, row_namer
from bmmjax.mixtures import Kernel, WeightPrior, options
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.components import NEW_GROUP, POOLED, predictive_mixture
from bmmjax.mixtures.draws import Run
from bmmjax.mixtures.gibbs import Sampler
from bmmjax.mixtures.methods import Table
from bmmjax.mixtures.models import checked_given
from bmmjax.mixtures.sampled_estimator import SampledEstimator


def _group_labels(groups: Any, n_rows: int) -> pd.Series:
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"groups has shape {np.shape(groups)} for {n_rows:,} rows. Give one label per row.")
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
    codes, local_names = pd.factorize(_group_labels(groups, n_rows))
    names = all_labels(local_names).unique()
    return names.get_indexer(local_names)[codes], names


class MixtureEstimator(SampledEstimator):
    """The options are described under `DPMixture`."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Kernel = "auto",
        variance: Any = None,
        prior: str | WeightPrior = "dirichlet process",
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
        self.device = device
        self.checkpoint = checkpoint

    def _prepare(
        self, frame: pd.DataFrame, encoding: Encoding, groups: Any, given: Any = None
    ) -> tuple[Table, Sampler, Plan]:
        """From the options and the data. It keeps the encoding, the groups and the seed."""
        x, chosen = encoding.encode(frame), self.get_params(deep=False)
        method, n_rows = (
            choice(self.method, "method", ("gibbs", "nuts", "svi")),
            sum(processes.gather(len(x))),
        )
        if method != "gibbs" and (self.checkpoint is not None or len(job_devices()) > 1):
            raise ValueError(f"method is {method!r}, but checkpoints and several devices need 'gibbs'.")
        codes, names = (None, None) if groups is None else _number_groups(groups, len(x))
        kernel = options.make_kernel(self.kernel, self.variance, encoding).for_data(gaps_anywhere(x))
        n_groups = None if names is None else len(names)
        prior = options.make_prior(self.prior, self.concentration, self.discount, n_groups)
        sampler, plan = (
            Sampler(kernel, prior, options.first_truncation(chosen, x.shape[1])),
            options.make_plan(chosen, n_rows, x.shape[1]),
        )
        options.check_mixture_fits(sampler, plan, n_rows, can_grow=method == "gibbs")
        data = Table(
            x, encoding.rounding_variance, codes, checked_given(given, kernel, len(x)), np.ones(len(x), bool)
        )
        self._encoding, self._seed, self.groups_ = encoding, plan.seed, names
        return data, sampler, plan

    def _keep(self, run: Run, doubt: str = "") -> None:
        self._mixture = predictive_mixture(run)
        self._record_run(run, not options.is_finite(self.prior), doubt)

    def _check_training_rows(self, n_rows: int) -> None:
        if n_rows != (n_trained := self._run.draws.labels.shape[-1]):
            raise ValueError(f"X is not the {n_trained:,} training rows. For other rows, use score.")

    def _describe(self, x: NDArray, labels: NDArray, weights: NDArray | None = None) -> pd.DataFrame:
        """`labels` are those of all processes' rows."""
        return describe_clusters(
            x, self._encoding, labels[processes.local_part(len(x))], labels.max() + 1, weights
        )

    def _group_positions(self, groups: Any, n_rows: int) -> NDArray:
        """Rows without a group come from the training rows as a whole, and an unseen label is a new group."""
        if groups is None:
            return np.full(n_rows, POOLED)
        if self.groups_ is None:
            raise ValueError(
                "groups is given, but the model was fitted without groups. Drop it, or fit with groups=."
            )
        labels = _group_labels([groups] * n_rows if np.ndim(groups) == 0 else groups, n_rows)
        positions = find_labels(self.groups_, labels)
        return np.where(positions < 0, NEW_GROUP, positions)
