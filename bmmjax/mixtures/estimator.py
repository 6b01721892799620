"""Clustering and density estimation with a Dirichlet-process mixture."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bmmjax import partitions
from bmmjax._runtime import processes
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import whole_number
from bmmjax._runtime.wording import counted
from bmmjax._tables.contrasts import contrast_table, headlines
from bmmjax._tables.distributed import all_rows, representatives
from bmmjax._tables.encoding import as_frame
from bmmjax._tables.row_labels import check_same_order
from bmmjax.mixtures import Kernel, WeightPrior, clustering, multiplicity, options
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.components import POOLED, thinned
from bmmjax.mixtures.gibbs import Sampler
from bmmjax.mixtures.inputs import checked_weights, column_roles, in_users_units
from bmmjax.mixtures.methods import Table
from bmmjax.mixtures.predictions import MixturePredictions
from bmmjax.partitions.agreement import cross_tables

_CLUSTERS_NAMED = 3


@on_device
class DPMixture(ClusterMixin, MixturePredictions):
    """A Bayesian mixture that learns its number of clusters, for tables of numbers and categories.

    x_i ~ Σ_k w_k f(x_i | θ_k). Within a component, numeric columns are Student's t after a learned warp,
    which allows for skew, bounds and rounding, and other columns are categorical. A cluster is a group of
    components that a valley of low density parts from the others. Missing values are part of the model,
    and results do not depend on the columns' units.

    Args:
        n_components: the truncation to begin with, or the number of components of a finite mixture.
        n_clusters: the number of clusters, if you know it.
        kernel: "auto" is the model above. "full", "diagonal" and "known variance" are plain normal
            mixtures, in which each component is a cluster. So it is with a `mixtures.Kernel` object, which
            takes the numeric columns and then the others.
        variance: for "known variance", in the columns' units: one number, or one per numeric column.
        prior: "dirichlet process", "pitman-yor", "finite", "mixture of finite mixtures", or a
            `mixtures.WeightPrior` object.
        concentration: None learns it for the two processes, and is 1 for the finite priors.
        discount: of the Pitman–Yor process.
        method: "gibbs", or numpyro's "nuts" or "svi", which are slower and keep their first truncation.
        n_chains, n_sweeps: half of the sweeps are warm-up. There are 80 to 1,000, by the table's size.
        max_sweeps: chains that disagree double in length up to this, by default 1,600 to 8,000.
        max_components: a truncation that is three quarters full doubles up to this.
        start: chains start from "many" clusters at random rows, or from "one".
        random_state: the seed.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.
        device: such as "cpu" or "gpu:1". "all" shares the rows among this process's devices, and
            "distributed" among all processes, each of which passes its part. By default JAX chooses.
        checkpoint: a folder that keeps the chains' progress. The same fit, run again, goes on from there.

    Attributes:
        labels_, n_clusters_: the partition with the least expected variation of information. Clusters
            are numbered from 0 by falling size.
        probabilities_: each training row's probability of each cluster.
        outliers_: whether each training row is far from every cluster. Its label is the nearest one.
        n_clusters_posterior_: the probability of each number of clusters in a draw.
        label_draws_, component_draws_: (draws, rows), for `bmmjax.partitions`.
        posterior_, diagnostics_, converged_, n_iter_, n_components_: the chains, and their final
            length and truncation.

    >>> rows = np.random.default_rng(0).normal(size=(60, 1)) + np.repeat([[0], [20]], [40, 20], axis=0)
    >>> DPMixture().fit(rows).summary()["size"].tolist()
    [40, 20]

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), section 1.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_clusters: int | None = None,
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
        super().__init__(
            n_components,
            kernel=kernel,
            variance=variance,
            prior=prior,
            concentration=concentration,
            discount=discount,
            method=method,
            n_chains=n_chains,
            n_sweeps=n_sweeps,
            max_sweeps=max_sweeps,
            max_components=max_components,
            start=start,
            random_state=random_state,
            progress=progress,
            device=device,
            checkpoint=checkpoint,
        )
        self.n_clusters = n_clusters

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, given: Any = None
    ) -> Self:
        """Fit to the rows of X.

        A `sample_weight` of 2 is the same as giving the row twice. With `groups`, one label per row, the
        groups share clusters but not weights. `given` holds each row's given values, such as trials, for a
        kernel object that takes them.
        """
        for name, values in (("groups", groups), ("given", given), ("sample_weight", sample_weight)):
            check_same_order(X, values, ("X", name))
        frame, is_auto = as_frame(X), isinstance(self.kernel, str) and self.kernel == "auto"
        weights = checked_weights(sample_weight, len(frame))
        weighted = frame if weights is None else frame[weights > 0]
        sample = all_rows(weighted.iloc[representatives(weighted)])
        encoding = options.encoding_for(self.kernel, sample, isinstance(X, pd.DataFrame))
        data, sampler, plan = self._prepare(
            frame, in_users_units(encoding, frame) if is_auto else encoding, groups, given
        )

        selection = multiplicity.every_row(len(frame))
        if is_auto or weights is not None:
            identity = np.column_stack(
                [part for part in (data.x, data.groups, data.given) if part is not None]
            )
            selection = multiplicity.select_rows(
                identity, weights, len(encoding.numeric), may_be_copies=is_auto
            )
        found = self._cluster(frame, data, selection, sampler, plan, is_auto)
        self._record_columns(frame.columns)
        self._record_clusters(found, data.x, weights)
        return self

    def _cluster(
        self,
        frame: pd.DataFrame,
        data: Table,
        selection: multiplicity.Selection,
        sampler: Sampler,
        plan: Plan,
        is_auto: bool,
    ) -> clustering.Clustering:
        """Sample the selected rows, and give the result for the table's rows."""
        x, groups, given = jax.tree.map(
            lambda field: field[selection.source], (data.x, data.groups, data.given)
        )
        data, n_clusters = Table(x, data.rounding_variance, groups, given, selection.counted), self.n_clusters
        if n_clusters is not None:
            most = min(sum(processes.gather(int(selection.counted.sum()))), options.MAX_COMPONENTS // 2)
            n_clusters = whole_number(n_clusters, "n_clusters", most)
            if not options.is_finite(self.prior):
                sampler = dataclasses.replace(sampler, n_components=max(sampler.n_components, 2 * n_clusters))
        if is_auto:
            roles = column_roles(self._encoding, frame, processes.concatenate(x[selection.weights > 0]))
            self._table = clustering.learn_warps(*roles, data, sampler, plan)
            data, sampler = clustering.warped_rows(self._table, data, sampler)
            found = clustering.find_clusters(self.method, data, sampler, plan, self._table.levels, n_clusters)
        else:
            self._table, found = (
                None,
                clustering.find_components(self.method, data, sampler, plan, n_clusters),
            )

        draws, weights = found.run.draws, processes.concatenate(selection.weights)
        if (weights != 1).any():
            draws = multiplicity.reweighted(
                draws, processes.concatenate(np.zeros(len(x), int) if groups is None else groups), weights
            )
        rows = processes.concatenate(selection.stand_in + processes.local_part(len(x)).start)
        run = found.run._replace(draws=draws._replace(labels=draws.labels[..., rows]))
        return found._replace(
            run=run, labels=found.labels[rows], outliers=found.outliers[rows], doubtful=found.doubtful[rows]
        )

    def _record_clusters(self, found: clustering.Clustering, x: NDArray, weights: NDArray | None) -> None:
        every_weight = processes.concatenate(np.ones(len(x)) if weights is None else weights)
        first_row, labels = np.unique(found.labels, return_index=True, return_inverse=True)[1:]
        self.labels_ = np.argsort(np.lexsort((first_row, -np.bincount(labels, every_weight))))[labels]
        self.n_clusters_, self.outliers_ = int(self.labels_.max()) + 1, found.outliers
        self._contrasts = contrast_table(processes.concatenate(x), self._encoding, self.labels_, every_weight)
        traits = headlines(self._contrasts, self.n_clusters_)
        self._clusters = self._describe(x, self.labels_, weights).assign(**{"distinguished by": traits})
        named = [
            f"{k} ({traits[k]})" if traits[k] else f"{k}" for k in np.unique(self.labels_[found.doubtful])
        ]
        more = f", and {len(named) - _CLUSTERS_NAMED} more" * (len(named) > _CLUSTERS_NAMED)
        self._keep(
            found.run, f"In doubt: cluster {', cluster '.join(named[:_CLUSTERS_NAMED])}{more}. " * bool(named)
        )
        self.probabilities_ = partitions.membership(self.labels_, self.label_draws_)
        self._shares = self._cluster_shares()

    def _headline(self) -> str:
        return f"{counted(self.n_clusters_, 'cluster')} in {counted(len(self.labels_), 'row')}"

    def _cluster_shares(self) -> NDArray:
        """The share of each predictive component's training rows that is in each cluster of `labels_`."""
        shape = self.n_components_, self.n_clusters_
        tables = np.array(
            [cross_tables(draw[None], self.labels_, shape)[0] for draw in thinned(self._run).labels]
        )
        shared = tables[self._mixture.draw, self._mixture.label]
        return shared / np.maximum(shared.sum(axis=1, keepdims=True), 1)

    @property
    def label_draws_(self) -> NDArray:
        check_is_fitted(self)
        return self._run.draws.cluster_labels().reshape(-1, len(self.labels_))

    @property
    def component_draws_(self) -> NDArray:
        check_is_fitted(self)
        return self._run.draws.labels.reshape(-1, len(self.labels_))

    @property
    def n_clusters_posterior_(self) -> pd.Series:
        check_is_fitted(self)
        counts = pd.Series(self._run.draws.traces()["n_clusters"].ravel(), name="n_clusters")
        return counts.value_counts(normalize=True).sort_index().rename("probability")

    def summary(self) -> pd.DataFrame:
        """One row per cluster: its size, each column's mean and deviation or mode, and what sets it apart."""
        check_is_fitted(self)
        return self._clusters.copy()

    def distinguishing_columns(self) -> pd.DataFrame:
        """For each cluster, the columns in the order of how well they tell it from the other rows.

        `values` is the level or the range that does so best. `inside` and `outside` are the shares of the
        cluster's rows and of the other rows that have those values, and `difference` is their difference.
        """
        check_is_fitted(self)
        if self._contrasts is None:
            raise ValueError("The model was saved without its distinguishing columns. Fit it again.")
        return self._contrasts.copy()

    def group_weights(self) -> pd.DataFrame:
        """The probability that a new row of each group is in each cluster. The rest goes to new clusters."""
        check_is_fitted(self)
        weights = np.exp(self._mixture.components.log_weights[:, :POOLED].T) @ self._shares
        return pd.DataFrame(weights, self.groups_, self._clusters.index)
