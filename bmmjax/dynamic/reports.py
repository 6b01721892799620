"""The tables that describe a fitted panel's clusters."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.options import proportion
from bmmjax.dynamic import lineage
from bmmjax.mixtures.sampled_estimator import SampledEstimator
from bmmjax.partitions.agreement import paired_adjusted_rand

_DRAWS_PER_MATRIX = 50


class PanelResults(SampledEstimator):
    """The methods of `DynamicClustering` that need no data."""

    labels_: pd.DataFrame
    observed_: pd.DataFrame
    _names: list[NDArray]  # of each time's clusters
    _probabilities: list[NDArray]  # (subjects, clusters) of each time
    _clusters: pd.DataFrame

    def _position(self, time: Any) -> int:
        check_is_fitted(self)
        times = self.labels_.columns
        if time not in times:  # as it was given to `fit`, or as it prints
            time = next((t for t in times if str(time) in (str(t), str(t).removesuffix(" 00:00:00"))), time)
        positions = np.arange(len(times))[times.get_loc(time)] if time in times else []
        if np.size(positions) != 1:
            raise ValueError(f"{time!r} is not one of the times, which run from {times[0]} to {times[-1]}.")
        return int(np.ravel(positions)[0])

    def _known(self) -> NDArray:
        """(times, subjects): from a subject's first visit to its last. Unrelated times know only visits."""
        seen = self.observed_.to_numpy().T
        if self._run.sampler.prior.independent:
            return seen
        return np.logical_or.accumulate(seen) & np.logical_or.accumulate(seen[::-1])[::-1]

    def _probability_table(self, probabilities: list[NDArray], subjects: pd.Index) -> pd.DataFrame:
        table = np.zeros((len(subjects), len(self._names), max(map(max, self._names)) + 1))
        for t, (names, at_time) in enumerate(zip(self._names, probabilities, strict=True)):
            table[:, t, names] = at_time
        index = pd.MultiIndex.from_product([subjects, self.labels_.columns])
        return pd.DataFrame(table.reshape(len(index), -1), index).rename_axis(columns="cluster")

    @property
    def probabilities_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self._probability_table(self._probabilities, self.labels_.index)

    @property
    def uncertainty_(self) -> pd.DataFrame:
        check_is_fitted(self)
        times = zip(self._probabilities, self.labels_.to_numpy().T, self._names, strict=True)
        certainty = [table[labels[:, None] == names] for table, labels, names in times]
        return pd.DataFrame(1 - np.transpose(certainty), self.labels_.index, self.labels_.columns)

    @property
    def n_clusters_(self) -> pd.Series:
        check_is_fitted(self)
        return self.labels_.nunique().rename("n_clusters")

    @property
    def label_draws_(self) -> NDArray:
        check_is_fitted(self)
        labels = self._run.draws.labels
        return labels.reshape(-1, *labels.shape[2:])

    def summary(self) -> pd.DataFrame:
        """One row for each time and cluster: the size, means, standard deviations and modes of its visits."""
        check_is_fitted(self)
        return self._clusters.copy()

    def to_frame(self) -> pd.DataFrame:
        """A long table: each subject and time, its `cluster`, that one's `probability`, and `observed`."""
        check_is_fitted(self)
        tables = {"cluster": self.labels_, "probability": 1 - self.uncertainty_, "observed": self.observed_}
        index = pd.MultiIndex.from_product(self.labels_.axes)
        results = pd.DataFrame({name: table.to_numpy().ravel() for name, table in tables.items()}, index)
        return results.add_prefix("bmmjax_" if results.columns.isin(index.names).any() else "").reset_index()

    def transitions(self, start: Any, end: Any = None, *, normalize: bool = False) -> pd.DataFrame:
        """How many subjects go from each cluster at `start` to each at `end`, by default the next time.

        It counts the subjects seen at both. With `normalize`, each row holds shares.
        """
        first = self._position(start)
        last = first + 1 if end is None else self._position(end)
        if last == len(self._names):
            raise ValueError(f"{start!r} is the last time. Give an earlier one, or give end.")
        labels, counted = self.labels_.to_numpy().T, self.observed_.to_numpy()[:, [first, last]].all(axis=1)
        table = pd.DataFrame(lineage.flows(labels[first], labels[last], counted))
        table = table.iloc[np.sort(self._names[first]), np.sort(self._names[last])]
        table = table.rename_axis(index="from", columns="to")
        return table.div(table.sum(axis=1), axis=0) if normalize else table

    def events(self) -> pd.DataFrame:
        """One row for each split, merge, birth and death, at the first time that shows it."""
        check_is_fitted(self)
        found = list(lineage.events(self.labels_.to_numpy().T, self._known()))
        table = pd.DataFrame(found, columns=["time", "event", "from", "to", "subjects"])
        return table.assign(time=self.labels_.columns[table.time.to_numpy(int)])

    def moves(self) -> pd.DataFrame:
        """One row each time that a subject is seen in another cluster than at its previous visit.

        `with_cluster` marks those who went along with a split or a merge. `certainty` is the probability of
        the less certain of the two labels.
        """
        check_is_fitted(self)
        subject, time = np.nonzero(self.observed_.to_numpy())
        labels, chance = (
            self.labels_.to_numpy()[subject, time],
            1 - self.uncertainty_.to_numpy()[subject, time],
        )
        moved = np.flatnonzero((np.diff(subject) == 0) & (np.diff(labels) != 0))
        start, end, old, new = time[moved], time[moved + 1], labels[moved], labels[moved + 1]
        together = np.zeros(len(moved), bool)
        for event in lineage.events(self.labels_.to_numpy().T, self._known()):
            together |= (
                (start < event.time)
                & (event.time <= end)
                & np.isin(old, event.before)
                & np.isin(new, event.after)
            )
        subjects, times = self.labels_.axes
        places = {"subject": subjects[subject[moved]], "since": times[start], "time": times[end]}
        certainty = np.minimum(chance[moved], chance[moved + 1])
        return pd.DataFrame(
            places | {"from": old, "to": new, "with_cluster": together, "certainty": certainty}
        )

    def _agreement(self, first: int, last: int, step: int = 1) -> NDArray:
        both = self.observed_.to_numpy()[:, [first, last]].all(axis=1)
        if both.sum() < 2:
            return np.full(1, np.nan)
        draws = self.label_draws_[::step]
        return paired_adjusted_rand(draws[:, first, both], draws[:, last, both])

    def adjusted_rand(self, start: Any, end: Any, level: float = 0.95) -> pd.Series:
        """The index between two times, on the subjects seen at both: its `mean`, `low` and `high`."""
        level = proportion(level, "level")
        values = self._agreement(self._position(start), self._position(end))
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
        return pd.Series({"mean": values.mean(), "low": low, "high": high})

    def adjusted_rand_matrix(self) -> pd.DataFrame:
        """The posterior mean of the index between every two times, from about 50 draws."""
        step, table = max(1, len(self.label_draws_) // _DRAWS_PER_MATRIX), np.eye(len(self._names))
        for first, last in itertools.combinations(range(len(table)), 2):
            table[first, last] = table[last, first] = self._agreement(first, last, step).mean()
        return pd.DataFrame(table, self.labels_.columns, self.labels_.columns)
