"""Clusters of subjects over time."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import choice
from bmmjax._runtime.wording import counted
from bmmjax._tables.cluster_sums import describe_clusters
from bmmjax._tables.distributed import gaps_anywhere
from bmmjax._tables.encoding import Encoding
from bmmjax.dynamic import predictive
from bmmjax.dynamic.coarsening import run_coarsened
from bmmjax.dynamic.estimates import estimate
from bmmjax.dynamic.gibbs import PanelSampler
from bmmjax.dynamic.inputs import (
    Layout,
    check_for_fitting,
    learn_panel_encoding,
    read_visits,
    share_visits,
    unchanging_columns,
)
from bmmjax.dynamic.lineage import name_clusters
from bmmjax.dynamic.options import check_panel_fits, make_panel_kernel, make_panel_plan
from bmmjax.dynamic.panel import visits_made
from bmmjax.dynamic.predictions import PanelPredictions
from bmmjax.dynamic.prior import Telescopic
from bmmjax.mixtures import Kernel, options

_KEPT_DRAWS = 100


@on_device
class DynamicClustering(PanelPredictions):
    """One partition of the subjects at each time, in which who was with whom carries forward.

    The model is the telescopic hierarchical Dirichlet process: a subject's cluster depends on its cluster
    the time before, and each time has new atoms, so clusters may drift, split and merge. Missed visits and
    missing values are part of the model, and results do not depend on the columns' units.

    Args:
        n_components: the truncation to begin with. By default 10.
        kernel: "full" or "diagonal" covariances. "auto" is full up to 50 numeric columns. A `mixtures.Kernel`
            object takes the numeric columns, and then the others.
        tails: "auto" learns the degrees of freedom of Student's t, so that tails are as heavy as the data
            ask. A number fixes them, and "normal" has none.
        independent: fit each time's partition without regard to who is who, for comparison.
        coarsen: if the chains disagree because subjects keep personal levels within a cluster, blur the
            numbers by as much as lasts from visit to visit, and sample again.
        period: bins the times: "year", "quarter", "month", "week", "day", "hour" or "minute" for dates, and a
            width for numbers.
        repeats: several rows of one subject and time are an "error", or are averaged with "mean".
        concentration, group_concentration: fix γ and α of `dynamic.Telescopic`, which are otherwise learned.
        n_chains, n_sweeps: half of the sweeps are warm-up. There are 600, or 300 above 5,000 visits.
        max_sweeps: chains that disagree double in length up to this: 4,800, or 1,200 for those larger panels.
        max_components: a truncation that is three quarters full at any time doubles up to this.
        start: chains start from "one" cluster per time, or from "many".
        random_state: the seed.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.
        device: such as "cpu" or "gpu:1". "all" shares the subjects among this process's devices, and
            "distributed" among all processes, each of which passes its part. By default JAX chooses.
        checkpoint: a folder that keeps the chains' progress. The same fit, run again, goes on from there.

    Attributes:
        labels_: subjects × times, both sorted. Each time has the partition of least expected variation of
            information, less any cluster that most draws lack. A cluster that persists keeps its number,
            and a missed visit has its likeliest.
        observed_, uncertainty_: alike: whether the visit took place, and the chance that its label is wrong.
        probabilities_: one row for each subject and time, and one column per cluster.
        n_clusters_: at each time.
        tail_df_: the posterior median of the degrees of freedom. Infinite without heavy tails.
        blur_: the standard deviation by which `coarsen` blurred each numeric column, usually 0.
        label_draws_: (draws, times, subjects). Each time's are for `bmmjax.partitions`.
        posterior_, diagnostics_, converged_, n_iter_, n_components_: the chains, and their final length
            and truncation.

    >>> paths = np.repeat([[0, 0, 0], [0, 20, 20], [20, 20, 20]], [35, 1, 24], axis=0)
    >>> model = DynamicClustering().fit(np.random.default_rng(0).normal(paths))
    >>> model.moves()[["subject", "time", "from", "to"]].to_numpy()
    array([[35,  1,  0,  1]])

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), section 2.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Kernel = "auto",
        tails: str | float = "auto",
        independent: bool = False,
        coarsen: bool = True,
        period: str | float | None = None,
        repeats: str = "error",
        concentration: float | None = None,
        group_concentration: float | None = None,
        n_chains: int = 4,
        n_sweeps: int | None = None,
        max_sweeps: int | None = None,
        max_components: int = 40,
        start: str = "one",
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.tails = tails
        self.independent = independent
        self.coarsen = coarsen
        self.period = period
        self.repeats = repeats
        self.concentration = concentration
        self.group_concentration = group_concentration
        self.n_chains = n_chains
        self.n_sweeps = n_sweeps
        self.max_sweeps = max_sweeps
        self.max_components = max_components
        self.start = start
        self.random_state = random_state
        self.progress = progress
        self.device = device
        self.checkpoint = checkpoint

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        subject: Any = "subject",
        time: Any = "time",
        features: Any = None,
        period: str | float | None = None,
    ) -> Self:
        """Fit to a frame with one row for each subject and time, or to subjects × times × features.

        `features` are by default all other columns, less those in `left_out_`, which never change within a
        subject. A `period` given here replaces the estimator's.
        """
        repeats = choice(self.repeats, "repeats", ("error", "mean"))
        layout = Layout(subject, time, self.period if period is None else period, repeats)
        visits = read_visits(X, layout, features)
        subjects, sample = share_visits(visits, isinstance(X, pd.DataFrame))
        check_for_fitting(sample)
        self.left_out_ = (
            unchanging_columns(sample) if features is None and isinstance(X, pd.DataFrame) else []
        )
        visits, sample = (
            part._replace(features=part.features.drop(columns=self.left_out_)) for part in (visits, sample)
        )
        encoding = learn_panel_encoding(sample, isinstance(X, pd.DataFrame), self.kernel)
        x, order = encoding.encode(visits), np.argsort(pd.factorize(subjects, sort=True)[0])
        self._sample_posterior(x, encoding.columns, order)
        self._layout, self._encoding = layout, encoding
        self._record_columns(visits.features.columns)
        observed = processes.concatenate(~np.isnan(x).all(axis=2))
        self.observed_ = pd.DataFrame(observed[order], subjects[order], visits.times)
        self._estimate_clusters()
        self._clusters = self._describe(x, np.argsort(order)[processes.local_part(len(x))])
        return self

    def _headline(self) -> str:
        (n_subjects, n_times), (fewest, most) = self.labels_.shape, self.n_clusters_.agg(["min", "max"])
        clusters = ("" if fewest == most else f"{fewest} to ") + counted(most, "cluster")
        return f"{clusters} of {counted(n_subjects, 'subject')} at {counted(n_times, 'time')}"

    def _sample_posterior(self, x: NDArray, columns: Encoding, order: NDArray) -> None:
        """The draws hold the subjects of all processes, in this `order`."""
        chosen = self.get_params(deep=False)
        for name in ("independent", "coarsen"):
            if not isinstance(chosen[name], bool | np.bool_):
                raise ValueError(f"{name} is {chosen[name]!r}, but must be True or False.")
        fixed = (
            options.positive_or_none(chosen[name], name) for name in ("concentration", "group_concentration")
        )
        sampler = PanelSampler(
            make_panel_kernel(self.kernel, self.tails, columns).for_data(gaps_anywhere(visits_made(x))),
            Telescopic(next(fixed), next(fixed), bool(self.independent)),
            options.first_truncation(chosen),
        )
        plan = make_panel_plan(chosen, len(order) * x.shape[1])
        check_panel_fits(sampler, plan, len(order), x.shape[1])
        n_blurred = len(columns.numeric) if self.coarsen and not self.independent else 0
        run, blur = run_coarsened(x, columns.rounding_variance, n_blurred, sampler, plan)
        self.blur_ = pd.Series(np.sqrt(blur[: len(columns.numeric)]) * columns.scale, columns.numeric)
        draws = run.draws._replace(labels=run.draws.labels[..., order])
        self._record_run(run._replace(draws=draws), can_grow=True)

    def _estimate_clusters(self) -> None:
        """Also drops the atoms and weights of all draws but those that predictions use."""
        sampler, draws = self._run[:2]
        kept, (_, atoms, _, log_weights) = draws.spaced(_KEPT_DRAWS), draws.flat(_KEPT_DRAWS).parameters
        self._markov_draws = predictive.HiddenMarkovDraws(sampler.kernel, atoms, log_weights)  # type: ignore[arg-type]
        self._run = self._run._replace(draws=draws.without_layers())
        inverse = draws.traces().get("inverse_tail_df")
        self.tail_df_ = np.inf if inverse is None else float(1 / np.median(inverse))

        estimates = [
            estimate(self.label_draws_[:, t], seen, kept, sampler.n_components)
            for t, seen in enumerate(self.observed_.to_numpy().T)
        ]
        labels, self._probabilities, self._shares = map(list, zip(*estimates, strict=True))
        self._names = name_clusters(np.array(labels), self._known())
        self.labels_ = self._named(labels, self.observed_.index)

    def _describe(self, x: NDArray, positions: NDArray) -> pd.DataFrame:
        """x holds the subjects at these `positions` of `labels_`."""
        seen, times = self.observed_.to_numpy(), self.labels_.columns
        keys = pd.MultiIndex.from_arrays([times[np.nonzero(seen)[1]], self.labels_.to_numpy()[seen]])
        codes = np.zeros(seen.shape, int)
        codes[seen], clusters = keys.factorize(sort=True)
        rows, labels = (values[seen[positions]] for values in (x + self._encoding.centres, codes[positions]))
        table = describe_clusters(rows, self._encoding.columns, labels, len(clusters))
        table = table.set_axis(clusters.set_names([times.name, "cluster"]))
        return table.assign(
            share=table["size"] / table["size"].groupby(level=0, observed=True).transform("sum")
        )
