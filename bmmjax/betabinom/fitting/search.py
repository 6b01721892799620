"""The search for each series' best mixture: many starts on coarse pairs, then the best on exact ones."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom import results
from bmmjax.betabinom.coordinates import Mixtures
from bmmjax.betabinom.fitting import starts
from bmmjax.betabinom.fitting.lanes import Solutions, take
from bmmjax.betabinom.fitting.workspace import Starts, Workspace
from bmmjax.betabinom.results import Components, Fits, Model

# Candidates this close to the leader are always polished too, whatever the coarse pairs say.
_NEAR_TIE = 0.02
# A further component has to gain more than this.
_WORTHWHILE = 1e-6
_MOST_STARTS = 32


class Effort(NamedTuple):
    """How hard to look."""

    n_starts: int | None  # for each added component; None lets each series' complexity decide
    fewest_starts: int
    search_tolerance: float
    tolerance: float
    seed: int


class Candidates(NamedTuple):
    """Local optima. The last axis runs over candidates."""

    series: NDArray
    sizes: NDArray
    found: Solutions


def _join(parts: Sequence[Candidates]) -> Candidates:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)


def _climb(space: Workspace, points: Starts, overdispersed: bool, tolerance: float, level: int) -> Candidates:
    problems = space.problems(points, overdispersed, tolerance)
    return Candidates(points.series, points.sizes, space.maximise(problems, overdispersed, level))


def _start_counts(space: Workspace, overdispersed: bool, effort: Effort) -> NDArray:
    """Local optima multiply with the kinds of observation, and with the range of their trials."""
    if effort.n_starts is not None:
        return np.full(space.n_series, effort.n_starts)
    pairs, (observations, trials, _, depth) = space.levels[0], space.summary
    kinds = np.bincount(pairs.series, pairs.successes > 0, space.n_series)
    for_range = np.clip(6 * np.log2(np.maximum(depth * observations, 1) / np.maximum(trials, 1)) - 3, 0, 8)
    counts = np.maximum(np.minimum(4 + kinds / 4, _MOST_STARTS), effort.fewest_starts)
    return (for_range + (counts if overdispersed else 1 + counts / 2)).astype(int)


def _components(space: Workspace, best: Candidates, size: int) -> Components:
    return space.components(best.found.point, best.series, best.sizes).first(size)


def _larger_starts(space: Workspace, smaller: Candidates, model: Model, effort: Effort) -> Starts:
    """Starts for `model`, from each series' best fit with one component fewer."""
    pairs, size = space.levels[0], model.n_components
    counts = _start_counts(space, model.overdispersed, effort)
    guides = starts.guides(model.overdispersed)[: counts.max()]
    fitted = _components(space, smaller, size - 1).as_mixtures()
    guided = starts.guided_starts(pairs, space.summary, fitted, guides)
    spare = (counts.max() - len(guides)) * (size - 1)
    random = [starts.random_starts(pairs, space.summary, size, spare, effort.seed)] if spare else []
    mixtures = np.concatenate([guided, *random], axis=2)
    rank, series = np.nonzero(np.arange(mixtures.shape[2])[:, None] < counts * (size - 1))
    return Starts(
        series, np.full(len(series), size), space.encode(Mixtures(*mixtures[:, :, rank, series]), series)
    )


def _contenders(space: Workspace, candidates: Candidates, tolerance: float) -> tuple[Candidates, NDArray]:
    """The distinct candidates of each series, best first, and where each series' run begins.

    Values within `tolerance` are one optimum, which the candidate with fewest components stands for.
    """
    series, value = candidates.series, candidates.found.value
    slack = max(tolerance, _WORTHWHILE) + space.rounding[series]
    score = np.where(np.isfinite(value), value - slack * candidates.sizes, -1e300)
    order = np.lexsort((-score, series))
    is_first = np.diff(series[order], prepend=-1) > 0
    keep = is_first | (np.abs(np.diff(value[order], prepend=0)) > slack[order])
    keep |= np.diff(candidates.sizes[order], prepend=0) < 0
    return take(candidates, order[keep]), np.flatnonzero(is_first[keep])


def _best(space: Workspace, candidates: Candidates, tolerance: float) -> Candidates:
    if len(candidates.series) == space.n_series:
        return candidates
    return take(*_contenders(space, candidates, tolerance))


def _polish(space: Workspace, candidates: Candidates, model: Model, effort: Effort) -> Candidates:
    """Carry the leaders through the finer levels, with every rival that could overtake them."""

    def climb(chosen: Candidates, level: int) -> Candidates:
        points = Starts(chosen.series, chosen.sizes, chosen.found.point)
        better = _climb(space, points, model.overdispersed, effort.tolerance, level)
        return better._replace(found=better.found._replace(steps=better.found.steps + chosen.found.steps))

    tolerance = effort.search_tolerance
    for level in range(1, len(space.levels)):
        candidates, firsts = _contenders(space, candidates, tolerance)
        leaders = climb(take(candidates, firsts), level)
        # How far the leader's value moved measures how far the coarser pairs can mislead.
        before = candidates.found.value
        reach = np.abs(leaders.found.value - before[firsts]) + (_NEAR_TIE if level < 2 else 1e-4)
        is_rival = before > (before[firsts] - reach)[candidates.series]
        is_rival[firsts] = False
        candidates = _join([leaders, climb(take(candidates, np.flatnonzero(is_rival)), level)])
        tolerance = effort.tolerance
    return candidates


def _report(space: Workspace, best: Candidates, model: Model) -> Fits:
    found, summary = best.found, space.summary
    components = _components(space, best, model.n_components)
    components, changed = results.separate_spikes(components, summary)
    components = results.order_by_mean(components)
    log_likelihood = found.value + space.log_coefficients()
    if len(rescored := np.union1d(changed, space.deep_series())):
        log_likelihood[rescored] = space.exact_log_likelihood(components, rescored)
    boundary = results.name_boundaries(components, summary)
    totals = (space.unit * total for total in (log_likelihood, found.entropy, summary.observations))
    return Fits(components, boundary, found.converged, found.steps, *totals)


class Search:
    """Fits ever larger models to a block of series. None fits worse than an earlier one that it contains."""

    def __init__(self, space: Workspace, effort: Effort) -> None:
        self.space = space
        self.effort = effort._replace(search_tolerance=effort.tolerance) if len(space.levels) == 1 else effort
        self._coarse: dict[Model, Candidates] = {}
        self._polished: dict[Model, Candidates] = {}

    def explore(self, model: Model) -> Candidates:
        """Local optima on the coarsest pairs. They include the best fit with one component fewer."""
        space, effort, smaller = self.space, self.effort, model._replace(n_components=model.n_components - 1)
        if model.n_components == 1:
            series = np.arange(space.n_series)
            point = space.encode(starts.first_start(space.levels[0], space.summary), series)
            points = Starts(series, np.ones_like(series), point)
            candidates = _climb(space, points, model.overdispersed, effort.tolerance, 0)
        else:
            if smaller not in self._coarse:
                self.explore(smaller)
            points = _larger_starts(space, self._coarse[smaller], model, effort)
            larger = _climb(space, points, model.overdispersed, effort.search_tolerance, 0)
            candidates = _join([self._coarse[smaller], larger])
        self._coarse[model] = _best(space, candidates, effort.search_tolerance)
        return candidates

    def fit(self, model: Model) -> Fits:
        nested = [fit for other, fit in self._polished.items() if model.contains(other)]
        finalists = _join([*nested, _polish(self.space, self.explore(model), model, self.effort)])
        self._polished[model] = _best(self.space, finalists, self.effort.tolerance)
        return _report(self.space, self._polished[model], model)

    def restrict(self, series: NDArray, n_components: int) -> None:
        """Go on with some of the series alone, in a program compiled for `n_components`."""
        old, self.space = self.space, self.space.subset(series, n_components)
        renumbered = np.arange(len(series))
        for fits in (self._coarse, self._polished):
            for model, best in fits.items():
                _, sizes, found = best = take(best, series)
                point = self.space.encode(
                    _components(old, best, model.n_components).as_mixtures(), renumbered
                )
                fits[model] = Candidates(renumbered, sizes, found._replace(point=point))


def fit_models(space: Workspace, models: Sequence[Model], effort: Effort) -> list[Fits]:
    """Fit `models` to every series."""
    search = Search(space, effort)
    fitted = {model: search.fit(model) for model in sorted(models)}
    return [fitted[model] for model in models]


def local_optima(
    space: Workspace, fitted: Components, model: Model, seed: int, within: float
) -> tuple[NDArray, NDArray]:
    """The points and values of a single series' optima near the best, which comes first.

    `fitted` is among them. One with fewer components than `model` has the others empty.
    """
    effort = Effort(None, _MOST_STARTS, 1e-5, 1e-8, seed)
    candidates, _ = _contenders(space, Search(space, effort).explore(model), 1e-3)
    value = candidates.found.value
    near = take(candidates, np.flatnonzero(value > value[0] - within - (5 if len(space.levels) > 1 else 0)))
    series = np.zeros(len(near.series) + 1, int)
    point = np.column_stack([space.encode(fitted.as_mixtures(), series[:1]), near.found.point])
    start = Starts(series, np.append(model.n_components, near.sizes), point)
    exact, _ = _contenders(space, _climb(space, start, model.overdispersed, effort.tolerance, -1), 1e-4)
    exact = take(exact, np.flatnonzero(exact.found.value > exact.found.value[0] - within))
    mixtures = _components(space, exact, model.n_components).as_mixtures()
    return space.encode(mixtures, exact.series), exact.found.value
