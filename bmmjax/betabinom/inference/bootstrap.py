"""The parametric bootstrap of a likelihood ratio. All replicates of a round are fitted as one batch."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.progress import progress_bar
from bmmjax.betabinom.cells import Block, Cells, implicit_zero_block, listed_block, merge, select
from bmmjax.betabinom.fitting.blocks import SeriesSource, Settings, block_edges, fit_series
from bmmjax.betabinom.fitting.sources import SharedTrials
from bmmjax.betabinom.results import Components, Fits, Model
from bmmjax.betabinom.simulation import draw_non_zeros

# A series stops once this many replicates reach its statistic (Besag and Clifford, 1991).
_ENOUGH_EXCEEDANCES = 20
_MOST_REPLICATES_A_ROUND = 1 << 18
_TIE = 1e-5


class Outcome(NamedTuple):
    null: Fits
    alternative: Fits
    statistic: NDArray
    p_value: NDArray
    replicates: NDArray


def _designs(source: SeriesSource) -> Cells:
    """Each series' observations by their trials alone. Series that share their trials share one design."""
    if isinstance(source, SharedTrials):
        return Cells(0 * source.distinct, source.distinct, source.frequency, np.array([0, source.zero_width]))
    edges, parts = block_edges(source), []
    for first, last in itertools.pairwise(edges):
        cells = source.block(first, last).listed
        design = merge(cells.series, 0 * cells.successes, cells.trials, cells.count, last - first)
        parts.append((*design[:3], design.lengths))
    h, n, count, lengths = (np.concatenate(part) for part in zip(*parts, strict=True))
    if (count != np.rint(count)).any():
        raise ValueError(
            "sample_weight has fractions, but the bootstrap draws whole rows. Give whole numbers."
        )
    return Cells(h, n, count, np.append(0, np.cumsum(lengths)))


class _Replicates:
    """Series simulated from the null fits of `parents`. They exist only a block at a time."""

    def __init__(
        self, source: SeriesSource, designs: Cells, null: Fits, parents: NDArray, key: list[int]
    ) -> None:
        self.designs, self.null, self.parents, self.key = designs, null, parents, key
        self.zero_width = source.zero_width
        self.design_of = 0 * parents if self.zero_width else parents
        rate = (null.components.weights * null.components.mean).sum(axis=1)[parents]
        draws = np.minimum(null.observations[parents], rate * designs.total(designs.trials)[self.design_of])
        self.listed_sizes = draws + (0 if self.zero_width else designs.lengths[parents])

    def block(self, first: int, last: int) -> Block:
        design = select(self.designs, self.design_of[first:last])
        mixtures = Components(*(part[self.parents[first:last]] for part in self.null.components))
        cell, h = draw_non_zeros(np.random.default_rng([*self.key, first]), design, mixtures)
        if self.zero_width:
            nonzero = merge(design.series[cell], h, design.trials[cell], None, last - first)
            return implicit_zero_block(nonzero, self.designs.trials, self.designs.count)
        zeros = design.count - np.bincount(cell, minlength=len(design.count))
        cell = np.append(cell, np.arange(len(zeros)))
        count, h = np.append(np.ones(len(h)), zeros), np.append(h, 0 * zeros)
        return listed_block(merge(design.series[cell], h, design.trials[cell], count, last - first))


def _statistic(null: Fits, alternative: Fits) -> NDArray:
    return np.maximum(2 * (alternative.log_likelihood - null.log_likelihood), 0)


def bootstrap(
    source: SeriesSource,
    null: Model,
    alternative: Model,
    n_replicates: int,
    stop_early: bool,
    settings: Settings,
) -> Outcome:
    """Test `null` against `alternative`, which contains it, on every series."""
    # The data get the same search as their replicates, or a better optimum would pass for evidence.
    batch = settings._replace(as_batch=True, progress=False)
    designs = _designs(source)
    fits, larger = fit_series(
        source, [null, alternative], batch._replace(progress=settings.progress)
    ).values()
    statistic = _statistic(fits, larger)
    drawn, exceeded = np.zeros((2, len(statistic)), int)
    enough = _ENOUGH_EXCEEDANCES if stop_early else n_replicates + 1

    # No replicate can fall below a statistic of 0.
    active, done = np.flatnonzero(statistic > _TIE), 0
    with progress_bar("Bootstrap", len(active) * n_replicates, settings.progress) as advance:
        while len(active) and done < n_replicates:
            wanted = max(2 * _ENOUGH_EXCEEDANCES, done) if stop_early else n_replicates
            size = max(1, min(wanted, n_replicates - done, _MOST_REPLICATES_A_ROUND // len(active)))
            replicates = _Replicates(source, designs, fits, np.repeat(active, size), [settings.seed, done])
            simulated = _statistic(*fit_series(replicates, [null, alternative], batch).values())
            hits = simulated.reshape(-1, size) >= statistic[active, None] - _TIE
            running = exceeded[active, None] + np.cumsum(hits, axis=1)
            drawn[active] += np.minimum((running < enough).sum(axis=1) + 1, size)
            exceeded[active] = np.minimum(running[:, -1], enough)
            done += size
            going_on = exceeded[active] < enough
            advance(len(active) * size + int((~going_on).sum()) * (n_replicates - done))
            active = active[going_on]
    p_value = np.where(exceeded >= enough, exceeded / np.maximum(drawn, 1), (exceeded + 1) / (drawn + 1))
    return Outcome(fits, larger, statistic, p_value, drawn)
