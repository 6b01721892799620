"""Profile-likelihood intervals for one fitted series.

An interval is the range of a parameter over all mixtures whose log-likelihood is close enough to the
maximum, with components in the order of their means. Every end of every interval is found at once, by
walking outward from each local optimum in that region, with the other parameters refitted at each step.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtrit

from bmmjax.betabinom.coordinates import Mixtures, encode
from bmmjax.betabinom.fitting.lanes import take
from bmmjax.betabinom.fitting.search import local_optima
from bmmjax.betabinom.fitting.starts import random_starts
from bmmjax.betabinom.fitting.workspace import Starts, Workspace
from bmmjax.betabinom.results import Components, Model

WEIGHT, MEAN, OVERDISPERSION = range(3)

_FRACTIONS = np.array([1, 2, 3]) / 3
_PRECISION = 2e-4  # of the distance walked
_MOST_MODES = 6
_MOST_ROUNDS = 80
_PROBES = 12


class Intervals(NamedTuple):
    """Arrays of shape (3, K): weights, means and overdispersions."""

    low: NDArray
    high: NDArray
    standard_error: NDArray


class _Ends(NamedTuple):
    """Ends of intervals, each walked from one mode."""

    parameter: NDArray
    component: NDArray
    direction: NDArray
    floor: NDArray  # the lowest log-likelihood inside


def allowances(members: NDArray, model: Model, level: float) -> NDArray:
    """How far the log-likelihood may fall, for each parameter.

    Half a χ² quantile undercovers when an overdispersion is estimated from few observations. This is the
    threshold that is exact for the mean of a normal sample of the component's size, and tends to χ².
    """
    if not model.overdispersed:
        return np.full((3, len(members)), chdtri(1, 1 - level) / 2)
    size = np.maximum([np.full_like(members, members.sum()), members, members], 1.5)
    return size / 2 * np.log1p(stdtrit(size - 1, (1 + level) / 2) ** 2 / (size - 1))


class _Profiler:
    """Refits mixtures, as (3, K, problems) arrays in the order of their means, with one parameter held."""

    def __init__(self, space: Workspace, model: Model) -> None:
        self.space, self.model = space, model
        k = model.n_components
        self.rows = np.array([min(2 * k, 3 * k - 2), 0, k])  # of the first component's parameters

    def decode(self, point: NDArray) -> NDArray:
        mixtures = np.array(self.space.components(point, np.zeros(point.shape[1], int)).as_mixtures())
        return np.take_along_axis(mixtures, np.argsort(mixtures[MEAN], axis=0)[None], 1)

    def _order(self, ends: _Ends) -> NDArray:
        """The component of each end goes first, where its weight is a coordinate by itself."""
        return np.argsort(
            np.arange(self.model.n_components)[:, None] != ends.component, axis=0, kind="stable"
        )

    def _encode(self, mixtures: NDArray, ends: _Ends) -> NDArray:
        return encode(Mixtures(*np.take_along_axis(mixtures, self._order(ends)[None], 1)), self.space.pads)

    def coordinate(self, mixtures: NDArray, ends: _Ends) -> NDArray:
        return self._encode(mixtures, ends)[self.rows[ends.parameter], np.arange(len(ends.floor))]

    def bounds(self, ends: _Ends) -> tuple[NDArray, NDArray]:
        lower, upper = (limit[self.rows[ends.parameter], 0] for limit in self.space.limits)
        return lower, upper

    def refit(self, mixtures: NDArray, ends: _Ends, held: NDArray) -> tuple[NDArray, NDArray]:
        """The best mixtures near `mixtures` whose coordinates are `held`, and their log-likelihoods."""
        space, k, count = self.space, self.model.n_components, len(held)
        start = Starts(np.zeros(count, int), np.full(count, k), self._encode(mixtures, ends))
        problems = space.problems(start, self.model.overdispersed, 1e-8)
        lower, upper, order = problems.lower, problems.upper, self._order(ends)
        # While a mean is held, the others stay on their sides of it.
        lower[:k] = np.where((ends.parameter == MEAN) & (order > ends.component), held, lower[:k])
        upper[:k] = np.where((ends.parameter == MEAN) & (order < ends.component), held, upper[:k])
        profiled = self.rows[ends.parameter], np.arange(count)
        lower[profiled] = upper[profiled] = held
        found = space.maximise(problems, self.model.overdispersed)
        return self.decode(found.point), found.value * space.unit


def _profiled_values(mixtures: NDArray, ends: _Ends) -> NDArray:
    return mixtures[ends.parameter, ends.component, np.arange(len(ends.floor))]


def _walk(profiler: _Profiler, ends: _Ends, start: NDArray, seen: list[tuple[NDArray, NDArray]]) -> NDArray:
    """The furthest mixture inside the region toward each end. Every refit is added to `seen`."""
    best, position = start.copy(), profiler.coordinate(start, ends)
    origin, (lower, upper) = position.copy(), profiler.bounds(ends)
    step = np.full(len(position), min(1.0, 4 / np.sqrt(profiler.space.summary.observations[0] + 1)))
    for _ in range(_MOST_ROUNDS):
        room = np.where(ends.direction > 0, upper - position, position - lower)
        active = np.flatnonzero((room > 1e-9) & (step > _PRECISION * np.abs(position - origin) + 1e-10))
        if len(active) == 0:
            break
        tried = np.repeat(active, len(_FRACTIONS))
        distance = np.minimum(step, room)[active, None] * _FRACTIONS
        held = position[tried] + ends.direction[tried] * distance.ravel()
        seen.append(profiler.refit(best[..., tried], take(ends, tried), held))
        mixtures, value = seen[-1]
        inside = (value >= ends.floor[tried]).reshape(distance.shape)
        furthest = len(_FRACTIONS) * np.arange(1, len(active) + 1) - 1 - inside[:, ::-1].argmax(axis=1)
        moved, furthest = active[inside.any(axis=1)], furthest[inside.any(axis=1)]
        # A refit can reorder the components. The walk goes on only while the profiled one keeps its place.
        arrived = profiler.coordinate(mixtures[..., furthest], take(ends, moved))
        kept = np.abs(arrived - held[furthest]) < 1e-3 * step[moved] + 1e-7
        best[..., moved[kept]], position[moved[kept]] = mixtures[..., furthest[kept]], held[furthest[kept]]
        went_far = np.isin(active, moved[kept]) & inside[:, -1]
        step[active] = distance[:, -1] * np.where(went_far, 3, 1 / len(_FRACTIONS))
    return best


def _probe(profiler: _Profiler, ends: _Ends, reached: NDArray, seed: int) -> tuple[_Ends, NDArray]:
    """Look just past each end from random starts, for a branch of the region that the walk missed."""
    space, count = profiler.space, len(ends.floor)
    starts = np.array(
        random_starts(space.levels[0], space.summary, profiler.model.n_components, _PROBES, seed)
    )
    starts = np.take_along_axis(starts[..., 0], np.argsort(starts[MEAN, ..., 0], axis=0)[None], 1)
    position = profiler.coordinate(reached, ends)
    held = np.clip(position + 0.02 * ends.direction, *profiler.bounds(ends))
    tried = np.repeat(np.arange(count), _PROBES)
    mixtures, value = profiler.refit(np.tile(starts, count), take(ends, tried), held[tried])
    beyond = (profiler.coordinate(mixtures, take(ends, tried)) - position[tried]) * ends.direction[
        tried
    ] > 1e-3
    margin = np.where(beyond, value - ends.floor[tried], -np.inf).reshape(count, _PROBES)
    found = np.flatnonzero(margin.max(axis=1) >= 0)
    return take(ends, found), mixtures[..., found * _PROBES + margin.argmax(axis=1)[found]]


def _standard_errors(
    profiler: _Profiler, ends: _Ends, best: NDArray, reached: NDArray, peak: float
) -> NDArray:
    """From the curvature of each profile at its peak, which is the inverse of the variance."""
    start = np.repeat(best, len(ends.floor), axis=-1)
    centre = profiler.coordinate(start, ends)
    reach = np.abs(profiler.coordinate(reached, ends) - centre).reshape(-1, 2).min(axis=1)
    mixtures, value = profiler.refit(start, ends, centre + ends.direction * np.repeat(0.03 * reach, 2))
    shift = (_profiled_values(mixtures, ends) - _profiled_values(start, ends)).reshape(-1, 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = (peak - value).reshape(-1, 2) / shift
        return np.sqrt((shift[:, 1] - shift[:, 0]) / (2 * (slopes[:, 1] - slopes[:, 0])))


def profile_intervals(
    space: Workspace, fitted: Components, model: Model, level: float, seed: int
) -> Intervals:
    """Intervals for `fitted`, a single row with no empty component. Standard errors assume an interior."""
    k, profiler = model.n_components, _Profiler(space, model)
    allowance = allowances(fitted.weights[0] * space.summary.observations * space.unit, model, level)
    points, values = local_optima(space, fitted, model, seed, allowance.max() / space.unit[0])
    modes, values = profiler.decode(points[:, :_MOST_MODES]), values[:_MOST_MODES] * space.unit
    floors = values[0] - allowance

    is_free = np.array([k > 1, True, model.overdispersed and space.summary.depth[0] > 1])[:, None].repeat(
        k, 1
    )
    parameter, component = (np.repeat(index, 2) for index in np.nonzero(is_free))
    ends = _Ends(parameter, component, np.resize([-1, 1], len(parameter)), floors[parameter, component])
    mode, end = np.nonzero(values[:, None] >= ends.floor)
    seen = [(modes, values)]
    reached = _walk(profiler, take(ends, end), modes[..., mode], seen)
    errors = np.full((3, k), np.nan)
    errors[is_free] = _standard_errors(profiler, ends, modes[..., :1], reached[..., mode == 0], values[0])

    def furthest() -> NDArray:
        mixtures, value = (np.concatenate(parts, axis=-1) for parts in zip(*seen, strict=True))
        outward = ends.direction[:, None] * mixtures[ends.parameter, ends.component]
        return mixtures[..., np.where(value >= ends.floor[:, None], outward, -np.inf).argmax(axis=1)]

    if k > 1 and len(space.levels[-1].frequency) < 2000:
        _walk(profiler, ends, furthest(), seen)
        _walk(profiler, *_probe(profiler, ends, furthest(), seed), seen)
    bounds = np.stack([modes[..., 0], modes[..., 0]], axis=-1)
    bounds[is_free] = _profiled_values(furthest(), ends).reshape(-1, 2)
    return Intervals(bounds[..., 0], bounds[..., 1], errors)
