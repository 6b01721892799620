"""What a fitted panel says about any subjects' visits."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.devices import on_device
from bmmjax._tables import two_valued
from bmmjax._tables.encoding import as_numbers
from bmmjax._tables.row_labels import find_labels
from bmmjax.dynamic import predictive
from bmmjax.dynamic.estimates import normalise
from bmmjax.dynamic.inputs import Layout, PanelEncoding, Visits, read_visits
from bmmjax.dynamic.reports import PanelResults
from bmmjax.dynamic.waves import name_rows
from bmmjax.mixtures.sampled_estimator import pointwise_waic, waic_table

if TYPE_CHECKING:
    import xarray


@on_device
class PanelPredictions(PanelResults):
    """The methods of `DynamicClustering` that take data, laid out as for `fit`."""

    left_out_: list[Any]
    _layout: Layout
    _encoding: PanelEncoding
    _markov_draws: predictive.HiddenMarkovDraws
    _shares: list[NDArray]  # each time's, as in `dynamic.estimates.Estimate`

    def _named(self, labels: list[NDArray], subjects: pd.Index) -> pd.DataFrame:
        named = [names[codes] for names, codes in zip(self._names, labels, strict=True)]
        return pd.DataFrame(np.transpose(named), subjects, self.observed_.columns)

    def _encode(self, X: Any) -> tuple[NDArray, Visits]:
        """Any subjects, at the fitted times."""
        check_is_fitted(self)
        columns, times = self._encoding.columns, self.labels_.columns
        if isinstance(X, pd.DataFrame):
            features = [*columns.used, *(name for name in columns.constants if name in X)]
            visits = read_visits(X, self._layout, features, times)
            positions = find_labels(times, visits.times)[visits.time]
            if (is_new := positions < 0).any():
                raise ValueError(
                    f"Time {visits.times[visits.time[is_new][0]]} in {name_rows(X.index, is_new)} is not "
                    "a fitted time, and each time has separate clusters. Drop the rows, or fit again."
                )
        else:
            visits = read_visits(X, self._layout._replace(period=None), None)
            if (len(visits.times), visits.features.shape[1]) != (len(times), len(columns.columns)):
                raise ValueError(
                    f"X has shape {np.shape(X)}, but must be subjects × {len(times)} times × "
                    f"{len(columns.columns)} features. Use NaN for missed visits."
                )
            visits = visits._replace(features=visits.features.set_axis(columns.columns, axis=1))
            positions = visits.time
        visits = visits._replace(time=positions, times=times)
        # Subjects of the fit keep its order, although as text they would sort in another.
        if ((fitted := find_labels(self.labels_.index, visits.subjects)) >= 0).all():
            order = np.argsort(fitted)
            visits = visits._replace(
                subject=np.argsort(order)[visits.subject], subjects=visits.subjects[order]
            )
        return self._encoding.encode(visits), visits

    def _cluster_probabilities(self, X: Any) -> tuple[list[NDArray], pd.Index]:
        x, visits = self._encode(X)

        def side_by_side(_: NDArray, __: NDArray, probabilities: NDArray) -> NDArray:
            times = zip(probabilities.swapaxes(0, 1), self._shares, strict=True)
            return np.hstack([normalise(predictive.average(*time)) for time in times])

        table = predictive.follow(self._markov_draws, x, side_by_side)
        return np.split(table, np.cumsum(list(map(len, self._names)))[:-1], axis=1), visits.subjects

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """Like `probabilities_`, for new subjects, given that they start no new cluster."""
        return self._probability_table(*self._cluster_probabilities(X))

    def predict(self, X: Any) -> pd.DataFrame:
        """Like `labels_`, for new subjects at the fitted times. They may have missed any of those."""
        probabilities, subjects = self._cluster_probabilities(X)
        return self._named([table.argmax(axis=1) for table in probabilities], subjects)

    def impute(self, X: Any) -> pd.DataFrame:
        """X's subjects at every fitted time. Missing numbers get their mean, and categories their mode."""
        x, visits = self._encode(X)
        columns, table = self._encoding.columns, self._encoding.decode(predictive.fill(self._markov_draws, x))
        visit = visits.subject * x.shape[1] + visits.time
        for name, column in visits.features.reindex(columns=columns.columns).items():
            # What was given stays to the last digit, even an unseen category.
            if name in columns.numeric:
                kept = pd.Series(as_numbers(column)).groupby(visit).mean()
            else:
                kept = column.groupby(visit).last()
            kept = kept.astype(object).reindex(table.index)
            filled = table.get(name, columns.constants.get(name))
            table[name] = kept.where(kept.notna(), filled).infer_objects()
        carried = [name for name in self.left_out_ if name in getattr(X, "columns", ())]
        for name in carried:
            table[name] = X[name].groupby(visits.subject).first().repeat(x.shape[1]).array
        index = pd.MultiIndex.from_product([visits.subjects, visits.times])
        return table[[*columns.columns, *carried]].set_axis(index)

    def _log_jacobian(self, x: NDArray) -> NDArray:
        return self._encoding.columns.log_jacobian(x.reshape(-1, x.shape[2])).reshape(x.shape[:2]).sum(axis=1)

    def _pointwise(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """Each subject's log predictive density in the user's units, and its variance over the draws."""
        fit, penalty = predictive.follow(
            self._markov_draws, x, lambda _, log_densities, __: np.column_stack(pointwise_waic(log_densities))
        ).T
        return fit + self._log_jacobian(x), penalty

    def score_samples(self, X: Any) -> pd.Series:
        """The log posterior predictive density of all of each subject's values, in the columns' units."""
        x, visits = self._encode(X)
        offsets = self._encoding.columns.offsets(visits.features)
        novelty = np.bincount(
            visits.subject, two_valued.log_novelty(offsets, self.observed_.to_numpy().sum())
        )
        return pd.Series(self._pointwise(x)[0] + novelty, visits.subjects, name="log_density")

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def _training_visits(self, X: Any) -> NDArray:
        x, _ = self._encode(X)
        if not np.array_equal(~np.isnan(x).all(axis=2), self.observed_):
            raise ValueError(
                "X does not have the visits of the training panel. For other subjects, use score."
            )
        return x

    def waic(self, X: Any) -> pd.Series:
        """On the training panel X, by subject: `waic` = −2 `elpd`, its `standard_error`, and `p_waic`."""
        return waic_table(*self._pointwise(self._training_visits(X)))

    def to_arviz(self, X: Any) -> "xarray.DataTree":
        """100 draws of `posterior_`, with the `log_likelihood` of each subject in the training panel X."""
        x = self._training_visits(X)
        log_likelihood = predictive.follow(self._markov_draws, x, lambda _, logs, __: logs.T).T
        return self._for_arviz(log_likelihood + self._log_jacobian(x), self.labels_.index, "subject")
