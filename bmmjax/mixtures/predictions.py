"""What a fitted `DPMixture` says about any rows: their density and their clusters."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from bmmjax._numerics.shapes import spans
from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import make_seed, proportion, whole_number
from bmmjax._tables import two_valued
from bmmjax._tables.encoding import as_frame, warn_ignored
from bmmjax._tables.row_labels import check_same_order
from bmmjax.mixtures import predictive
from bmmjax.mixtures.base_estimator import MixtureEstimator
from bmmjax.mixtures.columns.table import WarpedTable
from bmmjax.mixtures.components import thinned
from bmmjax.mixtures.draws import Draws
from bmmjax.mixtures.models import checked_given
from bmmjax.mixtures.predictive import NewRows
from bmmjax.mixtures.sampled_estimator import pointwise_waic, waic_table

if TYPE_CHECKING:
    import xarray

_ROWS_BY_DRAW_AT_ONCE, _ROWS_AT_ONCE = 2048, 65_536


def _some(new: NewRows, rows: Any) -> NewRows:
    return jax.tree.map(lambda field: field[rows], new)


@on_device
class MixturePredictions(MixtureEstimator):
    """The methods of `DPMixture` that take data, or make it."""

    labels_: NDArray
    _table: WarpedTable | None  # None unless the kernel is "auto"
    _shares: NDArray  # of each predictive component's training rows, in each cluster

    def _encode(self, X: Any, groups: Any, given: Any) -> tuple[NewRows, NDArray]:
        """The encoded rows, and their offsets in two-valued columns."""
        check_is_fitted(self)
        check_same_order(X, groups, ("X", "groups"))
        check_same_order(X, given, ("X", "given"))
        frame = self._encoding.align(X, self._encoding.columns)
        x, positions = self._encoding.encode(frame), self._group_positions(groups, len(frame))
        for category in self._table.categories if self._table else ():
            if (conflicts := category.conflicts(x)).any():
                first, *others = (self._encoding.used[j] for j in category.columns)
                warn_ignored(frame[first], conflicts, f" beside this row's values of {others}")
        return NewRows(
            x, positions, checked_given(given, self._run.sampler.kernel, len(x))
        ), self._encoding.offsets(frame)

    def _in_units(self, new: NewRows, log_density: Callable[[NewRows], NDArray]) -> NDArray:
        """`log_density` takes the kernel's rows. Its result and this have the rows along the last axis."""
        if self._table is None:
            return log_density(new) + self._encoding.log_jacobian(new.x)
        parts, order = [], []
        for rows, points, log_weights in self._table.points(new.x):
            at_points = log_density(
                NewRows(points.reshape(log_weights.size, -1), new.groups[rows].repeat(points.shape[1]))
            )
            parts.append(
                logsumexp(at_points.reshape(*at_points.shape[:-1], *log_weights.shape) + log_weights, -1)
            )
            order.append(rows)
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(order))]

    def _by_draw(
        self, new: NewRows, draws: Draws, summarise: Callable[[NDArray], Any] = np.asarray
    ) -> NDArray:
        """The (draws, rows) log-densities in the user's units, or a summary of them."""
        parts = (
            summarise(
                self._in_units(_some(new, rows), lambda some: predictive.over_draws(self._run, draws, some))
            )
            for rows in spans(len(new.x), _ROWS_BY_DRAW_AT_ONCE)
        )
        return np.concatenate(list(parts), axis=-1)

    def score_samples(self, X: Any, *, groups: Any = None, given: Any = None) -> NDArray:
        """The log posterior predictive density of each row's observed values, in the columns' units."""
        new, offsets = self._encode(X, groups, given)

        def log_density(some: NewRows) -> NDArray:
            return predictive.log_densities(self._run.sampler.kernel, self._mixture.components, some)

        parts = [self._in_units(_some(new, rows), log_density) for rows in spans(len(new.x), _ROWS_AT_ONCE)]
        return np.concatenate(parts) + two_valued.log_novelty(offsets, len(self.labels_))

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
            some = _some(new, rows)._replace(x=self._table.moments(x)[0] if self._table else x)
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
        given = checked_given(given, self._run.sampler.kernel, len(points))
        new = NewRows(self._encoding.encode(points), self._group_positions(group, len(points)), given)
        densities = np.exp(self._by_draw(new, thinned(self._run)))
        low, high = np.quantile(densities, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return pd.DataFrame(
            {"density": densities.mean(axis=0), "low": low, "high": high}, pd.Index(points[column])
        )

    def waic(self, X: Any, *, groups: Any = None, given: Any = None) -> pd.Series:
        """On the training rows X: `waic` = −2 `elpd`, the latter's `standard_error`, and `p_waic`."""
        new, _ = self._encode(X, groups, given)
        self._check_training_rows(len(new.x))
        return waic_table(*self._by_draw(new, thinned(self._run), pointwise_waic))

    def to_arviz(self, X: Any, *, groups: Any = None, given: Any = None) -> "xarray.DataTree":
        """`posterior_`, with the `log_likelihood` of each training row in X under each draw, for `az.loo`."""
        new, _ = self._encode(X, groups, given)
        self._check_training_rows(len(new.x))
        return self._for_arviz(self._by_draw(new, self._run.draws.flat()), as_frame(X).index, "row")

    def sample(
        self, n_samples: int = 1, *, group: Any = None, given: Any = None, random_state: Any = None
    ) -> Any:
        """New rows from the posterior predictive: a data frame if the fit had one, else an array."""
        check_is_fitted(self)
        generator = np.random.default_rng(self._seed if random_state is None else make_seed(random_state))
        n_rows, position = whole_number(n_samples, "n_samples"), self._group_positions(group, 1)[0]
        given = checked_given(given, self._run.sampler.kernel, n_rows)
        x = predictive.simulate(self._run, n_rows, position, given, generator)
        frame = self._encoding.decode(self._table.restore(x) if self._table else x)
        return frame if self._encoding.by_name else frame.to_numpy()
