"""The uncertainty of one fitted series, with empty and unidentified components accounted for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.fitting.blocks import Settings, fit_series, map_workspaces
from bmmjax.betabinom.fitting.sources import Listed
from bmmjax.betabinom.fitting.workspace import Workspace
from bmmjax.betabinom.inference.population import Population, average
from bmmjax.betabinom.inference.posterior import draw_parameters
from bmmjax.betabinom.inference.profile import (
    MEAN,
    OVERDISPERSION,
    WEIGHT,
    Intervals,
    allowances,
    profile_intervals,
)
from bmmjax.betabinom.results import Components, Model


class FittedSeries(NamedTuple):
    """A fit with the data that it came from."""

    pairs: CountPairs
    model: Model
    components: Components  # a single row
    boundary: NDArray
    log_likelihood: float
    seed: int

    def in_use(self) -> tuple[NDArray, Components, Model]:
        """The components that are not empty: their positions, parameters and model."""
        used = np.flatnonzero(self.components.weights[0] > 0)
        return (
            used,
            Components(*(part[:, used] for part in self.components)),
            self.model._replace(n_components=len(used)),
        )


def point_population(series: FittedSeries) -> Population:
    """The population at the fitted parameters, taken as known."""
    used, components, _ = series.in_use()
    return Population(used, *(part[0] for part in components))


def posterior_population(series: FittedSeries) -> Population:
    """The population averaged over the posterior of its parameters."""
    used, components, model = series.in_use()

    def draw(space: Workspace) -> Components:
        return draw_parameters(space, components, model, series.seed)

    return average(map_workspaces(draw, Listed(series.pairs), len(used), Settings()), used)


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


def parameter_intervals(series: FittedSeries, level: float) -> Intervals:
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
