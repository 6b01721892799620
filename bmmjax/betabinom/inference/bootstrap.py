"""The parametric bootstrap of a likelihood ratio. All replicates of a round are fitted as one batch."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.progress import progress_bar
from bmmjax.betabinom.count_pairs import Block, CountPairs, implicit_zero_block, listed_block, merge, select
from bmmjax.betabinom.fitting.blocks import SeriesSource, Settings, block_edges, fit_series
from bmmjax.betabinom.fitting.sources import SharedTrials
from bmmjax.betabinom.results import Components, Fits, Model

# A series stops once this many replicates reach its statistic (Besag and Clifford, 1991).
_ENOUGH_EXCEEDANCES = 20
_MOST_REPLICATES_PER_ROUND = 1 << 18
_TIE = 1e-5


class Outcome(NamedTuple):
    null: Fits
    alternative: Fits
    statistic: NDArray
    p_value: NDArray
    replicates: NDArray


def _designs(source: SeriesSource) -> CountPairs:
    """Each series' observations by their trials alone. Series that share their trials share one design."""
    if isinstance(source, SharedTrials):
        return CountPairs(
            0 * source.distinct, source.distinct, source.frequency, np.array([0, source.zero_width])
        )
    edges, parts = block_edges(source), []
    for first, last in itertools.pairwise(edges):
        pairs = source.block(first, last).listed
        design = merge(pairs.series, 0 * pairs.successes, pairs.trials, pairs.frequency, last - first)
        parts.append((*design[:3], design.lengths))
    h, n, count, lengths = (np.concatenate(part) for part in zip(*parts, strict=True))
    if not np.allclose(count, np.rint(count), 1e-9, 0):
        raise ValueError(
            "sample_weight has fractions, but the bootstrap draws whole rows. Give whole numbers."
        )
    return CountPairs(h, n, np.rint(count), np.append(0, np.cumsum(lengths)))


def draw_non_zeros(
    generator: np.random.Generator, design: CountPairs, mixtures: Components
) -> tuple[NDArray, NDArray]:
    """Give each observation of `design` new successes from its series' mixture.

    Returns the pair and the successes of the observations that have any. Where successes are rare,
    the cost follows their number and not that of the observations.
    """
    series = design.series
    counts = np.rint(design.frequency).astype(np.int64)
    members = generator.multinomial(counts, mixtures.weights[series])
    expected = design.trials[:, None] * mixtures.mean[series]
    # Thinning: with probability nμ propose h from the size-biased law h p(h) / nμ, and keep it with
    # probability 1/h. That law is 1 plus a beta-binomial of n − 1 trials with α + 1.
    candidates = generator.binomial(members, np.minimum(expected, 1))
    pair, component = (np.repeat(index, candidates[candidates > 0]) for index in np.nonzero(candidates))
    bias = expected[pair, component] < 1
    alpha, beta = (part[series[pair], component] for part in mixtures[1:])
    trials = design.trials[pair].astype(np.int64) - bias
    h = bias + generator.binomial(trials, generator.beta(alpha + bias, beta))
    keep = np.where(bias, generator.random(len(h)) * h < 1, h > 0)
    return pair[keep], h[keep]


class _Replicates:
    """Series simulated from the null fits of `parents`. They exist only a block at a time."""

    def __init__(
        self, source: SeriesSource, designs: CountPairs, null: Fits, parents: NDArray, key: list[int]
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
        pair, h = draw_non_zeros(np.random.default_rng([*self.key, first]), design, mixtures)
        if self.zero_width:
            nonzero = merge(design.series[pair], h, design.trials[pair], None, last - first)
            return implicit_zero_block(nonzero, self.designs.trials, self.designs.frequency)
        zeros = design.frequency - np.bincount(pair, minlength=len(design.frequency))
        pair = np.append(pair, np.arange(len(zeros)))
        count, h = np.append(np.ones(len(h)), zeros), np.append(h, 0 * zeros)
        return listed_block(merge(design.series[pair], h, design.trials[pair], count, last - first))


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
            size = max(1, min(wanted, n_replicates - done, _MOST_REPLICATES_PER_ROUND // len(active)))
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
