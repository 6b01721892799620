"""Clones, donors or topics from many columns of successes and trials."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaincinv, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.devices import current_device, on_device, using
from bmmjax._runtime.options import make_seed, proportion, whole_number
from bmmjax._runtime.threads import one_blas_thread
from bmmjax._runtime.wording import counted
from bmmjax._tables.base_estimator import Estimator
from bmmjax.clones import assignment
from bmmjax.clones.entries import Counts, Entries, check_counts
from bmmjax.clones.evidence import averaged_mode
from bmmjax.clones.laplace import Mode
from bmmjax.clones.posterior import Clusters, ColumnSummary, count_clusters, find_clusters, summarise_columns
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.draws import Run
from bmmjax.mixtures.options import MAX_COMPONENTS

_FEWEST_SWEEPS, _MOST_SWEEPS, _SWEEPS_OF_ONE_PAIR = 8, 200, 4000
_MOST_STARTS, _PAIRS_SEARCHED = 4, 20_000
_MOST_DRAWS = 200


class Items(NamedTuple):
    """What is known of each item."""

    labels: NDArray
    probabilities: NDArray
    doublet_probabilities: NDArray


@on_device
class DPCountMixture(Estimator):
    """A Dirichlet-process mixture of beta-binomials, which clusters the items of a matrix of counts.

    h_ij | item i is in cluster k ~ BetaBinomial(n_ij, rate_kj, overdispersion_kj). The model learns the
    number of clusters, each column's overdispersion, and whether the column differs between clusters at
    all; `mixtures.BetaBinomial` gives the prior. Time and memory follow the entries that have trials.

    Args:
        doublets: flag items that look like a mix of two clusters, and keep them from forming clusters.
        n_starts: searches for the partition that the chains start from. There are 1 to 4, by the data's size.
        n_chains, n_sweeps: half of the sweeps are warm-up. There are 8 to 200, by the data's size.
        max_components: the largest truncation. The clusters may fill three quarters of it.
        random_state: the seed.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.
        device: such as "cpu" or "gpu:1". By default JAX chooses.

    Attributes:
        labels_, n_clusters_: each item's most probable cluster, numbered from 0 by falling size, or −1 if
            it has too few reads to tell. A doublet has the label of the cluster that it is closest to.
        probabilities_: each item's probability of each cluster given the other items, if it is no doublet.
        doublets_, doublet_probabilities_: whether each item is probably a doublet, and its probability.
        rates_, overdispersions_: posterior means, as (clusters, columns).
        differs_: each column's probability of differing between clusters.
        weights_: the clusters' shares of the items that are not doublets.
        n_clusters_posterior_: the probability of each number of clusters in a draw.
        converged_, n_iter_: whether the chains agree on the partition, and their length.

    >>> rates = np.repeat([[0.01, 0.4, 0.1], [0.3, 0.01, 0.1]], [40, 20], axis=0)
    >>> h = np.random.default_rng(0).binomial(100, rates)
    >>> DPCountMixture().fit(h, 100).summary()["size"].tolist()
    [40, 20]
    """

    def __init__(
        self,
        *,
        doublets: bool = True,
        n_starts: int | None = None,
        n_chains: int = 2,
        n_sweeps: int | None = None,
        max_components: int = 64,
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
    ) -> None:
        self.doublets = doublets
        self.n_starts = n_starts
        self.n_chains = n_chains
        self.n_sweeps = n_sweeps
        self.max_components = max_components
        self.random_state = random_state
        self.progress = progress
        self.device = device

    def _plan(self, n_pairs: int) -> tuple[Plan, int]:
        """The chains, and the number of searches. Small data are cheap, and their posteriors broad."""
        sweeps, starts = self.n_sweeps, self.n_starts
        if sweeps is None:
            sweeps = min(max(int(_SWEEPS_OF_ONE_PAIR / np.sqrt(n_pairs)), _FEWEST_SWEEPS), _MOST_SWEEPS)
        if starts is None:
            starts = min(max(_PAIRS_SEARCHED // n_pairs, 1), _MOST_STARTS)
        sweeps = whole_number(sweeps, "n_sweeps", smallest=8)
        plan = Plan(
            n_chains=whole_number(self.n_chains, "n_chains", 64),
            n_sweeps=sweeps,
            max_sweeps=sweeps,
            n_draws=_MOST_DRAWS,
            max_components=whole_number(self.max_components, "max_components", MAX_COMPONENTS, smallest=2),
            from_one=False,
            seed=make_seed(self.random_state),
            progress=self.progress,
        )
        return plan, whole_number(starts, "n_starts")

    def fit(self, h: Any, n: Any) -> Self:
        """Fit to the successes `h`, which are items × columns, dense or sparse.

        The trials `n` are a matrix of that shape, one number for each item, or one number for all.
        """
        if not isinstance(self.doublets, bool | np.bool_):
            raise ValueError(f"doublets is {self.doublets!r}, but must be True or False.")
        counts = check_counts(h, n)
        used = counts.varying_columns()
        if not len(used):
            raise ValueError(
                "No column has both successes and failures in the reads of two or more items, so nothing can "
                "tell the items apart. Check that the successes and the trials are the right two matrices."
            )
        entries = counts.entries(used)
        plan, n_starts = self._plan(len(entries.group) + len(used))
        read = np.flatnonzero(entries.by_item(entries.pairs.n) > 0)
        with one_blas_thread(), using(current_device()):
            clusters = find_clusters(entries.of_items(read), plan, n_starts, self.doublets)
            self._record_clusters(clusters._replace(items=read[clusters.items]), counts, entries, used)
        self._columns = h.columns if isinstance(h, pd.DataFrame) else None
        self._record_run(clusters.run)
        return self

    def fit_predict(self, h: Any, n: Any) -> NDArray:
        return self.fit(h, n).labels_

    def _record_clusters(self, clusters: Clusters, counts: Counts, entries: Entries, used: NDArray) -> None:
        members, problem, found, _ = clusters
        mode, self._used = averaged_mode(problem, found.fit), used
        others = np.setdiff1d(np.arange(entries.n_items), members)
        parts = (
            assignment.assign_fitted(problem, found, self.doublets),
            assignment.assign_new(entries.of_items(others), mode, self.doublets),
        )
        back = np.argsort(np.concatenate([members, others]))
        assigned = assignment.Assignment._make(np.concatenate(x)[back] for x in zip(*parts, strict=True))
        self._mode, self.weights_ = mode, np.bincount(found.fit.labels) / len(members)
        self._doublet_rate = assignment.doublet_rate(assignment.doublet_log_factors(assigned, self.weights_))
        items = self._judge(counts, entries, assigned)

        sizes = np.bincount(items.labels + 1, items.doublet_probabilities <= 0.5, found.n_clusters + 1)[1:]
        order = np.argsort(-sizes, kind="stable")
        labels = np.append(np.argsort(order), -1)[items.labels]
        self._mode, self.weights_ = Mode(mode.logit[order], *mode[1:]), self.weights_[order]
        self._record_items(Items(labels, items.probabilities[:, order], items.doublet_probabilities))

        # A column that was not modelled has its pooled rate, under Jeffreys' prior.
        successes, trials = counts.column_totals()
        rate = np.tile((successes + 0.5) / (trials + 1), (len(order), 1))
        whole = ColumnSummary(rate, rate * (1 - rate) / (trials + 2), 0 * rate, 0 * trials)
        for target, values in zip(whole, summarise_columns(clusters), strict=True):
            target[..., used] = values[order] if values.ndim == 2 else values
        self._record_columns(whole._replace(differs=whole.differs * (len(order) > 1)))

    def _record_items(self, items: Items) -> None:
        self.labels_, self.probabilities_, self.doublet_probabilities_ = items
        self.doublets_, self.n_clusters_ = items.doublet_probabilities > 0.5, items.probabilities.shape[1]

    def _record_columns(self, summary: ColumnSummary) -> None:
        self.rates_, self._rate_variances, self.overdispersions_, self.differs_ = summary
        self.n_features_in_ = len(summary.differs)

    def _record_run(self, run: Run) -> None:
        sizes = pd.Series(count_clusters(run.draws).ravel(), name="n_clusters")
        self.n_clusters_posterior_ = sizes.value_counts(normalize=True).sort_index().rename("probability")
        is_full = self.n_clusters_ >= 3 * self.max_components // 4
        # Where there is nothing to find, the draws' labels are arbitrary and cannot be compared.
        is_settled = run.diagnostics.partitions_agree or self.n_clusters_ == 1
        self.n_iter_, self.converged_ = run.sweeps, is_settled and not is_full
        if is_full:
            message = f"The clusters fill the truncation of {self.max_components}. Raise max_components."
        else:
            message = f"The chains disagree on the clusters after {run.sweeps:,} sweeps. Raise n_sweeps."
        if not self.converged_:
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _judge(self, counts: Counts, entries: Entries, assigned: assignment.Assignment) -> Items:
        probabilities = softmax(assigned.scores + np.log(self.weights_), axis=1)
        log_factors = assignment.doublet_log_factors(assigned, self.weights_)
        doublet = assignment.doublet_probabilities(log_factors, self._doublet_rate)
        is_short = assignment.has_too_few_reads(entries, self._mode, assigned.scores) & (doublet <= 0.5)
        is_short |= counts.item_trials() == 0
        return Items(np.where(is_short, -1, probabilities.argmax(1)), probabilities, doublet)

    def _headline(self) -> str:
        return f"{counted(self.n_clusters_, 'cluster')} in {counted(len(self.labels_), 'item')}"

    def _predict(self, h: Any, n: Any) -> Items:
        check_is_fitted(self)
        counts, used = check_counts(h, n), self._used
        if (width := counts.h.shape[1]) != self.n_features_in_:
            raise ValueError(
                f"h has {counted(width, 'column')}, but the model was fitted to {self.n_features_in_:,}. "
                "Give the same columns, with the items in the rows."
            )
        if isinstance(h, pd.DataFrame) and self._columns is not None and not h.columns.equals(self._columns):
            if not h.columns.is_unique or (positions := h.columns.get_indexer(self._columns)).min() < 0:
                raise ValueError("h has other column names than in the fit. Give the same columns.")
            used = positions[used]
        entries = counts.entries(used)
        return self._judge(counts, entries, assignment.assign_new(entries, self._mode, self.doublets))

    def predict(self, h: Any, n: Any) -> NDArray:
        """Each new item's most probable cluster, or −1 if it has too few reads to tell."""
        return self._predict(h, n).labels

    def predict_proba(self, h: Any, n: Any) -> NDArray:
        """Each new item's probability of each cluster, given that it is in one of them."""
        return self._predict(h, n).probabilities

    def predict_doublets(self, h: Any, n: Any) -> NDArray:
        """Each new item's probability of being a doublet."""
        return self._predict(h, n).doublet_probabilities

    def summary(self) -> pd.DataFrame:
        """One row per cluster: its `size` and the `doublets` closest to it, and its number of `markers`."""
        check_is_fitted(self)
        groups = self.labels_[~self.doublets_], self.labels_[self.doublets_], self.markers()["cluster"]
        size, doublets, markers = (np.bincount(x + 1, minlength=self.n_clusters_ + 1)[1:] for x in groups)
        return pd.DataFrame({"size": size, "doublets": doublets, "markers": markers}).rename_axis("cluster")

    def _bounds(self, level: float, chosen: Any = ...) -> NDArray:
        """Quantiles of the beta distribution that has each rate's posterior mean and variance."""
        tail, rate = (1 - proportion(level, "level")) / 2, self.rates_[chosen]
        size = rate * (1 - rate) / np.maximum(self._rate_variances[chosen], 1e-12 * rate * (1 - rate)) - 1
        return np.array([betaincinv(size * rate, size * (1 - rate), p) for p in (tail, 1 - tail)])

    def rate_intervals(self, level: float = 0.95) -> tuple[NDArray, NDArray]:
        """The low and the high ends of credible intervals for `rates_`."""
        check_is_fitted(self)
        low, high = self._bounds(level)
        return low, high

    def markers(self, level: float = 0.95) -> pd.DataFrame:
        """The columns that set each cluster apart, with the clearest first.

        A column marks a cluster if it probably differs, and the cluster's interval leaves out `others`, the
        mean rate of the other clusters. `score` is the gap between the two in posterior standard deviations.
        """
        check_is_fitted(self)
        table = self._markers(level)
        if self._columns is not None:
            table["column"] = self._columns[table["column"]].to_flat_index()
        return table

    def _markers(self, level: float) -> pd.DataFrame:
        """With the columns' positions."""
        columns = np.flatnonzero(self.differs_ > 0.5)
        rate, variance = self.rates_[:, columns], self._rate_variances[:, columns]
        shares = (
            self.weights_ * (1 - np.eye(self.n_clusters_)) / np.maximum(1 - self.weights_[:, None], 1e-12)
        )
        others, (low, high) = shares @ rate, self._bounds(level, np.s_[:, columns])
        score = (rate - others) / np.sqrt(variance + shares**2 @ variance + 1e-30)
        cluster, at = np.nonzero((others < low) | (others > high))
        values = {"rate": rate, "low": low, "high": high, "others": others, "score": score}
        table = pd.DataFrame(
            {"cluster": cluster, "column": columns[at]} | {k: x[cluster, at] for k, x in values.items()}
        )
        return table.iloc[np.lexsort([-table["score"].abs(), cluster])].reset_index(drop=True)
