"""The uncertainty of one fitted series, with empty and unidentified components accounted for."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.fitting.blocks import Settings, fit_series, map_workspaces
from bmmjax.betabinom.fitting.sources import Listed
from bmmjax.betabinom.fitting.workspace import Workspace
from bmmjax.betabinom.inference.league import trend_with_trials
from bmmjax.betabinom.inference.population import ParameterDraws, Population, average, for_new_rows, in_bins
from bmmjax.betabinom.inference.posterior import draw_parameters, integrate_parameters
from bmmjax.betabinom.inference.profile import (
    MEAN,
    OVERDISPERSION,
    WEIGHT,
    Intervals,
    allowances,
    profile_intervals,
)
from bmmjax.betabinom.inference.rates import RowRates
from bmmjax.betabinom.results import Components, Model

_MOST_PAIRS_TO_INTEGRATE = 2000
_PROBABILITIES = 1 << 19  # pairs × components × draws
_FEWEST_DRAWS, _MOST_DRAWS = 48, 8192  # many pairs leave little doubt about the parameters


@dataclasses.dataclass
class FittedSeries:
    """A fit with the data that it came from. Its posterior is computed when it is first needed."""

    pairs: CountPairs
    model: Model
    components: Components  # a single row
    boundary: NDArray
    log_likelihood: float
    seed: int
    population: Population | None = None  # averaged over the posterior
    draws: ParameterDraws | None = None

    def _in_use(self) -> tuple[NDArray, Components]:
        """The positions and the parameters of the components that are not empty."""
        used = np.flatnonzero(self.components.weights[0] > 0)
        return used, Components(*(part[:, used] for part in self.components))

    def fitted_population(self) -> Population:
        """The population at the fitted parameters, taken as known."""
        used, components = self._in_use()
        return Population(used, *(part[0] for part in components))

    def _can_integrate(self) -> bool:
        return len(self._in_use()[0]) == 1 and len(self.pairs.trials) <= _MOST_PAIRS_TO_INTEGRATE

    def _sample(self) -> None:
        used, components = self._in_use()

        def draw(space: Workspace) -> Components:
            return draw_parameters(space, components, self.model._replace(n_components=len(used)), self.seed)

        draws = map_workspaces(draw, Listed(self.pairs), len(used), Settings())
        self.population = self.population or average(draws, used)
        if not self._can_integrate():
            count = np.clip(
                _PROBABILITIES // (len(used) * len(self.pairs.trials)), _FEWEST_DRAWS, _MOST_DRAWS
            )
            kept = np.random.default_rng(self.seed).choice(len(draws.weights), count, replace=False)
            self.draws = in_bins(Components(*(part[kept] for part in draws)))

    def posterior_population(self) -> Population:
        if self.population is None:
            self._sample()
        assert self.population is not None
        return self.population

    def _parameter_draws(self, _: NDArray, in_fit: bool) -> ParameterDraws:
        if not in_fit:
            return for_new_rows(self.posterior_population(), self.pairs.frequency.sum())
        if self.draws is None and self._can_integrate():
            self.draws = integrate_parameters(self.pairs, self._in_use()[1], self.model.overdispersed)
        elif self.draws is None:
            self._sample()
        assert self.draws is not None
        return self.draws

    def rates(self, h: NDArray, n: NDArray, new: bool, labels: Any = None) -> RowRates:
        """A row with the counts of a fitted row is taken to be that row, unless it is said to be `new`."""
        identity = h + 1j * n
        in_fit = pd.Index(identity).isin(self.pairs.successes + 1j * self.pairs.trials) & (not new)
        return RowRates(h, n, in_fit, identity, self._parameter_draws, labels)

    def trend(self) -> float:
        """What the trials say about the rate, which a mixture cannot know."""
        ones = np.ones(len(self.pairs.trials))
        mean, variance = (ones * moment for moment in self.fitted_population().moments())
        return (
            trend_with_trials(np.array(self.pairs[:3]), mean, variance, ones[:, None]) if len(ones) else 0.0
        )

    def confidence_intervals(self, level: float) -> pd.DataFrame:
        columns = {
            "estimate": np.array(self.components.as_mixtures())[..., 0],
            **_intervals(self, level)._asdict(),
        }
        index = pd.MultiIndex.from_product(
            [range(self.model.n_components), ["weight", "mean", "overdispersion"]],
            names=["component", "parameter"],
        )
        return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index=index)


def _has_spare_component(series: FittedSeries, allowance: float) -> bool:
    """Whether one component fewer fits about as well, so that one of them could be anything."""
    size = series.model.n_components
    if size == 1 or (series.boundary == "empty").any():
        return bool((series.boundary == "empty").any())
    (smaller,) = fit_series(
        Listed(series.pairs), [series.model._replace(n_components=size - 1)], Settings()
    ).values()
    return series.log_likelihood - smaller.log_likelihood[0] <= allowance


def _share_ranges(low: NDArray, high: NDArray) -> None:
    """Components whose means may be in either order may trade places, so each gets the other's range."""
    group = np.cumsum(np.append(0, low[MEAN, 1:] > high[MEAN, :-1]))
    for ends, widest in ((low, np.minimum), (high, np.maximum)):
        for row in (WEIGHT, OVERDISPERSION):
            ends[row] = widest.reduceat(ends[row], np.flatnonzero(np.diff(group, prepend=-1)))[group]


def _intervals(series: FittedSeries, level: float) -> Intervals:
    """Profile intervals, with the whole range for what is not identified, and standard errors where valid."""
    model, components, boundary = series.model, series.components, series.boundary

    def profile(space: Workspace) -> Intervals:
        return profile_intervals(space, components, model, level, series.seed)

    low, high, error = map_workspaces(profile, Listed(series.pairs), model.n_components, Settings())
    _share_ranges(low, high)
    allowance = allowances(components.weights[0] * series.pairs.frequency.sum(), model, level)
    has_spare = _has_spare_component(series, allowance[WEIGHT, 0])
    anything = np.zeros(low.shape, bool) | (boundary == "empty")
    anything[[WEIGHT, OVERDISPERSION]] |= has_spare
    anything[OVERDISPERSION] |= series.pairs.trials.max(initial=0) <= 1
    anything[OVERDISPERSION] &= model.overdispersed
    anything[WEIGHT] &= model.n_components > 1
    low[anything], high[anything] = 0, 1
    if has_spare:
        low[MEAN, 0], high[MEAN, -1] = 0, 1

    regular = ("interior",) if model.overdispersed else ("binomial",)
    if has_spare or not np.isin(boundary, regular).all():
        error[:] = np.nan
    # The fitter stops a hair short of 0 and 1.
    estimate = np.array(components.as_mixtures())[..., 0]
    depth = max(series.pairs.trials.max(initial=1), 1)
    low = np.where(low * depth < 1e-10, 0, np.minimum(low, estimate))
    high = np.where(1 - high < [[1e-11], [1e-11 / depth], [1e-7]], 1, np.maximum(high, estimate))
    # A parabola does not describe a profile that runs into the boundary, nor any other beside a flat one.
    is_invalid = (low == 0) | (high == 1) | ((low == 0) & (high == 1)).any()
    return Intervals(low, high, np.where(is_invalid, np.nan, error))
