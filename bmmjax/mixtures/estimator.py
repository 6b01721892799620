"""Clustering and density estimation with a Dirichlet-process mixture."""

from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bmmjax import partitions
from bmmjax._runtime import processes
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import make_seed, proportion, whole_number
from bmmjax._runtime.wording import counted
from bmmjax._tables import two_valued
from bmmjax._tables.distributed import all_rows, representatives
from bmmjax._tables.encoding import as_frame
from bmmjax._tables.row_labels import check_same_order
from bmmjax.mixtures import options, predictive
from bmmjax.mixtures.base_estimator import MixtureEstimator
from bmmjax.mixtures.components import POOLED, thinned
from bmmjax.mixtures.models import checked_given
from bmmjax.mixtures.predictive import NewRows
from bmmjax.mixtures.sampled_estimator import pointwise_waic, waic_table
from bmmjax.partitions.agreement import cross_tables

if TYPE_CHECKING:
    import xarray


@on_device
class DPMixture(ClusterMixin, MixtureEstimator):
    """A Bayesian mixture that learns its number of clusters, for tables of numbers and categories.

    x_i ~ Σ_k w_k f(x_i | θ_k). Numeric columns are normal within a cluster, and others categorical.
    Missing values are part of the model, and results do not depend on the columns' units.

    Args:
        n_components: the truncation to begin with, or the number of components of a finite mixture.
        kernel: "full" or "diagonal" covariances, or "known variance". "auto" is full up to
            50 numeric columns. A `mixtures.Kernel` object takes the numeric columns, and then the others.
        variance: for "known variance", in the columns' units: one number, or one per numeric column.
        prior: "dirichlet process", "pitman-yor", "finite", "mixture of finite mixtures", or a
            `mixtures.WeightPrior` object.
        concentration: None learns it for the two processes, and is 1 for the finite priors.
        discount: of the Pitman–Yor process.
        method: "gibbs", or numpyro's "nuts" or "svi", which are slower and keep their first truncation.
        n_chains, n_sweeps: half of the sweeps are warm-up. There are 1,000, or 400
            above 2,000 rows or 12 columns.
        max_sweeps: chains that disagree double in length up to this: 8,000, or 1,600 for those larger tables.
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
        n_clusters_posterior_: the probability of each number of clusters in a draw.
        label_draws_: (draws, rows), for `bmmjax.partitions`.
        posterior_, diagnostics_, converged_, n_iter_, n_components_: the chains, and their final
            length and truncation.

    >>> rows = np.random.default_rng(0).normal(size=(60, 1)) + np.repeat([[0], [20]], [40, 20], axis=0)
    >>> DPMixture().fit(rows).summary()["size"].tolist()
    [40, 20]

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), section 1.
    """

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, given: Any = None) -> Self:
        """Fit to the rows of X.

        With `groups`, one label per row, the groups share clusters but not weights. `given` holds each row's
        given values, such as trials, for a kernel object that takes them.
        """
        check_same_order(X, given, ("X", "given"))
        check_same_order(X, groups, ("X", "groups"))
        frame = as_frame(X)
        sample = all_rows(frame.iloc[representatives(frame)])
        encoding = options.encoding_for(self.kernel, sample, isinstance(X, pd.DataFrame))
        x = self._sample_posterior(frame, encoding, groups, given)
        self._record_columns(frame.columns)
        # A row without values could be anywhere, which the loss would hedge with a separate cluster.
        has_values = processes.concatenate(~np.isnan(x).all(axis=1))
        self.labels_ = np.zeros(len(has_values), int)
        self.labels_[has_values] = partitions.point_estimate(self.label_draws_[:, has_values])
        self.probabilities_ = partitions.membership(self.labels_, self.label_draws_)
        self.n_clusters_ = int(self.labels_.max()) + 1
        self._clusters, self._shares = self._describe(x, self.labels_), self._cluster_shares()
        return self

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
        labels = self._run.draws.labels
        return labels.reshape(-1, labels.shape[-1])

    @property
    def n_clusters_posterior_(self) -> pd.Series:
        check_is_fitted(self)
        counts = pd.Series(self._run.draws.traces()["n_clusters"].ravel(), name="n_clusters")
        return counts.value_counts(normalize=True).sort_index().rename("probability")

    def summary(self) -> pd.DataFrame:
        """One row per cluster: its size, and each column's mean and standard deviation or its mode."""
        check_is_fitted(self)
        return self._clusters.copy()

    def group_weights(self) -> pd.DataFrame:
        """The probability that a new row of each group is in each cluster. The rest goes to new clusters."""
        check_is_fitted(self)
        weights = np.exp(self._mixture.components.log_weights[:, :POOLED].T) @ self._shares
        return pd.DataFrame(weights, self.groups_, self._clusters.index)

    def _encode(self, X: Any, groups: Any, given: Any) -> tuple[NewRows, NDArray]:
        """The encoded rows, and their offsets in two-valued columns."""
        check_is_fitted(self)
        check_same_order(X, groups, ("X", "groups"))
        check_same_order(X, given, ("X", "given"))
        frame = self._encoding.align(X, self._encoding.columns)
        positions = self._group_positions(groups, len(frame))
        given = checked_given(given, self._run.sampler.kernel, len(frame))
        return NewRows(self._encoding.encode(frame), positions, given), self._encoding.offsets(frame)

    def score_samples(self, X: Any, *, groups: Any = None, given: Any = None) -> NDArray:
        """The log posterior predictive density of each row's observed values, in the columns' units."""
        new, offsets = self._encode(X, groups, given)
        log_density, _ = predictive.average(
            self._run.sampler.kernel, self._mixture.components, self._shares, new
        )
        return (
            log_density
            + self._encoding.log_jacobian(new.x)
            + two_valued.log_novelty(offsets, len(self.labels_))
        )

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, given: Any = None
    ) -> float:
        """The mean of `score_samples`."""
        return float(np.average(self.score_samples(X, groups=groups, given=given), weights=sample_weight))

    def predict_proba(self, X: Any, *, groups: Any = None, given: Any = None) -> NDArray:
        """Each new row's probability of each cluster of `labels_`, given that it starts no new one."""
        (new, offsets), components = self._encode(X, groups, given), self._mixture.components
        has_rows = self._shares.any(axis=1, keepdims=True)
        occupied = components._replace(log_weights=np.where(has_rows, components.log_weights, -np.inf))

        def probabilities(x: NDArray, rows: Any) -> NDArray:
            some = jax.tree.map(lambda field: field[rows], new)._replace(x=x)
            return predictive.average(self._run.sampler.kernel, occupied, self._shares, some)[1]

        return two_valued.interpolate(probabilities(new.x, slice(None)), probabilities, new.x, offsets)

    def predict(self, X: Any, *, groups: Any = None, given: Any = None) -> NDArray:
        return self.predict_proba(X, groups=groups, given=given).argmax(axis=1)

    def density_band(
        self, grid: Any, column: Any = None, level: float = 0.95, *, group: Any = None, given: Any = None
    ) -> pd.DataFrame:
        """The `density` of one numeric column on `grid`, with a pointwise band `low` to `high`."""
        check_is_fitted(self)
        numeric, level = self._encoding.numeric, proportion(level, "level")
        column = numeric[0] if column is None and len(numeric) == 1 else column
        if column not in numeric:
            raise ValueError(f"column is {column!r}, but must be one of the numeric columns {numeric}.")
        points = as_frame(np.ravel(grid), "grid").set_axis([column], axis=1)
        x = self._encoding.encode(points)

        def mean_and_band(log_densities: NDArray) -> NDArray:
            densities = np.exp(log_densities)
            band = np.quantile(densities, [(1 - level) / 2, (1 + level) / 2], axis=0)
            return np.vstack([densities.mean(axis=0), band])

        new = NewRows(
            x, self._group_positions(group, len(x)), checked_given(given, self._run.sampler.kernel, len(x))
        )
        table = predictive.over_draws(self._run, thinned(self._run), new, mean_and_band)
        table *= np.exp(self._encoding.log_jacobian(x))
        return pd.DataFrame(table.T, pd.Index(points[column]), ["density", "low", "high"])

    def waic(self, X: Any, *, groups: Any = None, given: Any = None) -> pd.Series:
        """On the training rows X: `waic` = −2 `elpd`, the latter's `standard_error`, and `p_waic`."""
        new, _ = self._encode(X, groups, given)
        self._check_training_rows(len(new.x))
        fit, penalty = predictive.over_draws(self._run, thinned(self._run), new, pointwise_waic)
        return waic_table(fit + self._encoding.log_jacobian(new.x), penalty)

    def to_arviz(self, X: Any, *, groups: Any = None, given: Any = None) -> "xarray.DataTree":
        """`posterior_`, with the `log_likelihood` of each training row in X under each draw, for `az.loo`."""
        new, _ = self._encode(X, groups, given)
        self._check_training_rows(len(new.x))
        log_likelihood = predictive.over_draws(self._run, self._run.draws.flat(), new)
        return self._for_arviz(log_likelihood + self._encoding.log_jacobian(new.x), as_frame(X).index, "row")

    def sample(
        self, n_samples: int = 1, *, group: Any = None, given: Any = None, random_state: Any = None
    ) -> Any:
        """New rows from the posterior predictive: a data frame if the fit had one, else an array."""
        check_is_fitted(self)
        generator = np.random.default_rng(self._seed if random_state is None else make_seed(random_state))
        n_rows, position = whole_number(n_samples, "n_samples"), self._group_positions(group, 1)[0]
        given = checked_given(given, self._run.sampler.kernel, n_rows)
        x = predictive.simulate(self._run, n_rows, position, given, generator)
        frame = self._encoding.decode(x)
        return frame if self._encoding.by_name else frame.to_numpy()
