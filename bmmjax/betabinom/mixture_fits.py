"""The fitted mixtures of many series."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bmmjax._runtime.devices import using
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import in_parallel
from bmmjax._tables.row_labels import check_same_order, find_labels, row_namer
from bmmjax.betabinom.count_checks import check_series
from bmmjax.betabinom.count_options import coverage
from bmmjax.betabinom.count_pairs import CountPairs, exact_pairs, merge
from bmmjax.betabinom.fitting.blocks import SeriesSource
from bmmjax.betabinom.inference.league import warn_of_trend
from bmmjax.betabinom.pmf import log_joint
from bmmjax.betabinom.results import Components, Model

if TYPE_CHECKING:
    from bmmjax.betabinom.inference.uncertainty import FittedSeries

_SHOWN = ("family", "n_components", "n_observations", "log_likelihood", "converged")
PER_SERIES = (*_SHOWN, "n_iter")
PER_COMPONENT = ("weights", "mean", "overdispersion", "alpha", "beta", "boundary")


def component_table(probabilities: NDArray) -> pd.DataFrame:
    """Each observation's likeliest `component`, counted from 0, and its `probability`."""
    return pd.DataFrame({"component": probabilities.argmax(axis=1), "probability": probabilities.max(axis=1)})


class FittedData(NamedTuple):
    """What intervals need besides the fits."""

    source: SeriesSource
    overdispersed: bool  # where BIC chose binomials, the data still leave room for some overdispersion
    seed: int


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MixtureFits:
    """The result of `fit_many`. Components are in the order of their means.

    `weights`, `mean`, `overdispersion`, `alpha`, `beta` and `boundary` have shape (series, K), and the
    other arrays have one value per series.
    """

    names: pd.Index
    family: NDArray
    n_components: NDArray
    n_observations: NDArray
    log_likelihood: NDArray
    converged: NDArray
    n_iter: NDArray
    weights: NDArray
    mean: NDArray
    overdispersion: NDArray
    alpha: NDArray
    beta: NDArray
    boundary: NDArray
    device: str | None = None  # where the methods compute
    data: FittedData | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        size = self.weights.shape[1]
        return f"MixtureFits({len(self):,} series, {size} components, {self.converged.sum():,} converged)"

    def record(self, position: int) -> dict[str, Any]:
        """One series' fit in plain Python types."""
        return {name: getattr(self, name)[position].tolist() for name in (*_SHOWN, *PER_COMPONENT)}

    def components(self, position: int) -> pd.DataFrame:
        """One series' fit, with one row per component."""
        columns = {name.removesuffix("s"): getattr(self, name)[position] for name in PER_COMPONENT}
        return pd.DataFrame(columns, index=pd.RangeIndex(self.weights.shape[1], name="component"))

    def to_frame(self) -> pd.DataFrame:
        """One row per series. Each component has the columns `weight_0`, `mean_0` and so on."""
        columns = {name: getattr(self, name) for name in _SHOWN}
        for k in range(self.weights.shape[1]):
            for name in PER_COMPONENT:
                columns[f"{name.removesuffix('s')}_{k}"] = getattr(self, name)[:, k]
        return pd.DataFrame(columns, index=self.names)

    def summary(self) -> pd.DataFrame:
        """`to_frame` without the shapes α and β."""
        table = self.to_frame()
        return table.loc[:, ~table.columns.str.match("alpha_|beta_")]

    def _read_rows(self, h: Any, n: Any, by: Any) -> tuple[NDArray, NDArray, NDArray]:
        """The successes, the trials and the position of the series of each row."""
        check_same_order(h, by, ("h", "by"))
        successes, trials, _ = check_series(h, n)
        labels = pd.Series(by if isinstance(by, list) else np.asarray(by))
        if len(labels) != len(successes):
            raise ValueError(f"by has {len(labels):,} labels for {len(successes):,} rows. Give one per row.")
        if not self.names.is_unique:
            raise ValueError(
                "Two series have the same name, so by cannot tell them apart. Rename one, and refit."
            )
        if ((series := find_labels(self.names, labels)) < 0).any():
            row = int(series.argmin())
            raise ValueError(
                f"{row_namer(h)(row)}, by is {labels.tolist()[row]!r}, which has no fit. Drop the row."
            )
        return successes, trials, series

    def predict(self, h: Any, n: Any, by: Any) -> pd.DataFrame:
        """For observations of the series `by`: the likeliest `component`, its `probability`, and the rate.

        The `estimate` of the rate is its posterior mean, with the fitted parameters taken as known.

        >>> from bmmjax import fit_many
        >>> fits = fit_many([0, 1, 9, 10, 4, 6], 10, by=list("aaaabb"))
        >>> fits.predict([0, 10], 10, by=["a", "a"]).component.tolist()
        [0, 1]
        """
        successes, trials, series = self._read_rows(h, n, by)
        alpha, beta = self.alpha[series], self.beta[series]
        with using(self.device):
            probabilities = softmax(log_joint(successes, trials, self.weights[series], alpha, beta), axis=1)
        rates = (alpha + successes[:, None]) / (alpha + beta + trials[:, None])
        table = component_table(probabilities).assign(estimate=(probabilities * rates).sum(axis=1))
        return table.set_axis(h.index) if isinstance(h, pd.Series) else table

    def _fitted_series(
        self, position: int, pairs: CountPairs, overdispersed: bool, seed: int
    ) -> "FittedSeries":
        from bmmjax.betabinom.inference.uncertainty import FittedSeries  # slow to import, and fits need none

        size = int(self.n_components[position])
        components = Components(
            *(part[position, None, :size] for part in (self.weights, self.alpha, self.beta))
        )
        fit = components, self.boundary[position, :size], float(self.log_likelihood[position])
        return FittedSeries(pairs, Model(size, overdispersed), *fit, seed)

    def _for_each_series(
        self, work: Callable[[int, "FittedSeries"], Any], positions: Sequence[int], progress: bool | None
    ) -> list[Any]:
        if (data := self.data) is None:
            raise ValueError(
                "These fits do not hold their data, since they were saved by an earlier release or made by "
                "several processes. Fit the series that you need again."
            )

        def run(position: int) -> Any:
            pairs = exact_pairs(data.source.block(position, position + 1))
            series = self._fitted_series(position, merge(pairs.series, *pairs[:3], 1), *data[1:])
            found = pairs.frequency @ logsumexp(log_joint(*pairs[:2], *series.components), axis=1)
            if not np.isclose(found, series.log_likelihood, 1e-6, 1e-4):
                raise ValueError(
                    f"The counts of series {self.names[position]!r} changed after the fit. Fit again."
                )
            result = work(position, series)
            advance(1)
            return result

        with using(self.device), progress_bar("Series", len(positions), progress) as advance:
            return in_parallel(run, positions)

    def confidence_intervals(self, level: float = 0.95, *, progress: bool | None = None) -> pd.DataFrame:
        """`BetaBinomialMixture.confidence_intervals` for every series, with the series first in the index."""
        level = coverage(level)
        tables = self._for_each_series(
            lambda _, fit: fit.confidence_intervals(level), range(len(self)), progress
        )
        table = pd.concat(tables)
        names = self.names.repeat(list(map(len, tables)))
        return table.set_axis(pd.MultiIndex.from_arrays([names, *map(table.index.get_level_values, (0, 1))]))

    def shrink(
        self, h: Any, n: Any, by: Any, level: float = 0.95, *, new: bool = False, progress: bool | None = None
    ) -> pd.DataFrame:
        """`BetaBinomialMixture.shrink` for observations of the series `by`: `estimate`, `low` and `high`."""
        successes, trials, series = self._read_rows(h, n, by)
        rows, table = pd.Series(series).groupby(series).indices, np.empty((len(series), 3))

        def shrink(position: int, fit: "FittedSeries") -> float:
            table[rows[position]] = fit.rates(successes[rows[position]], trials[rows[position]], new).shrink(
                level
            )
            return fit.trend()

        trends = np.array(self._for_each_series(shrink, list(rows), progress))
        # Among many series, a few pass the test by chance.
        if (count := np.count_nonzero(trends)) > 0.01 * len(trends):
            clearest = np.abs(trends).argmax()
            where = f" in {self.names[list(rows)[clearest]]!r}, and {count - 1:,} more series have a trend"
            warn_of_trend(trends[clearest], where=where if count > 1 else where.rpartition(",")[0])
        return pd.DataFrame(table, h.index if isinstance(h, pd.Series) else None, ["estimate", "low", "high"])
