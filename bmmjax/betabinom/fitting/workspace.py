"""One block of series on the device, at several levels of detail."""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, gammaln, logsumexp

from bmmjax._numerics.shapes import map_blocks
from bmmjax.betabinom import coordinates
from bmmjax.betabinom.coordinates import Mixtures, Proportions
from bmmjax.betabinom.count_pairs import (
    Block,
    CountPairs,
    Summary,
    coarse_pairs,
    exact_pairs,
    select,
    summarise,
)
from bmmjax.betabinom.fitting.lanes import Engine, Problems, Solutions, Store, maximise, take, upload
from bmmjax.betabinom.pmf import log_joint
from bmmjax.betabinom.results import Components, to_components

_RESOLUTIONS = (8, 1)
_FEWEST_PAIRS_TO_COARSEN = 64
# The fitter's value is good to about 1e-15 a trial. Deeper series are scored again by `log_pmf`.
_DEEP = 2e5
_RESCORING_BLOCK = 1 << 15


class Starts(NamedTuple):
    """Points to climb from, with the series and the number of components in use of each."""

    series: NDArray
    sizes: NDArray
    point: NDArray


def _levels(block: Block) -> list[CountPairs]:
    """The pairs from coarsest to exact. A level is kept only where it at least halves the work."""
    levels = [exact_pairs(block)]
    if levels[0].lengths.mean() > _FEWEST_PAIRS_TO_COARSEN:
        for resolution in _RESOLUTIONS:
            coarse = coarse_pairs(block, resolution)
            if 2 * len(coarse.frequency) <= len(levels[0].frequency):
                levels.insert(0, coarse)
    return levels


def _rounding(summary: Summary) -> NDArray:
    """The noise in the fitter's value: that of each pair, which partly cancels, and that of their sum."""
    magnitude = summary.trials * (entr(summary.rate) + entr(1 - summary.rate))
    return 1e-15 * (2 * np.sqrt(summary.trials * summary.depth) + magnitude)


def _unit_weight(block: Block) -> NDArray:
    """The mean frequency of each series' listed pairs, where that is below 1."""
    pairs = block.listed
    return np.where(pairs.lengths > 0, np.minimum(pairs.total(1.0) / np.maximum(pairs.lengths, 1), 1), 1)


class Workspace:
    """The data and coordinates that every fit of one block shares."""

    def __init__(self, block: Block, engine: Engine) -> None:
        # Tolerances and starts take an observation to weigh at least 1, so lighter ones are scaled up.
        self.unit = _unit_weight(block)
        block = block._replace(
            listed=block.listed._replace(frequency=block.listed.frequency / self.unit[block.listed.series])
        )
        self.listed, self.summary = block.listed, summarise(block)
        self.levels = _levels(block)
        self.stores = upload(self.levels, engine.capacity)
        self._use(engine)

    def _use(self, engine: Engine) -> None:
        self.engine = engine
        self.pads = coordinates.make_pads(engine.n_components, self.summary)
        self.limits = coordinates.box(self.pads)
        self.n_series = len(self.listed.lengths)
        self.rounding = _rounding(self.summary)

    def subset(self, series: NDArray, n_components: int) -> "Workspace":
        """Some of the series, with coordinates for `n_components`. The data stay on the device."""
        part = copy.copy(self)
        part.unit, part.summary = take((self.unit, self.summary), series)
        part.listed, *part.levels = (select(pairs, series) for pairs in (self.listed, *self.levels))
        part.stores = [Store(store.pairs, *take(store[1:], series)) for store in self.stores]
        part._use(self.engine._replace(n_components=n_components))
        return part

    def encode(self, mixtures: Mixtures, series: NDArray) -> NDArray:
        return coordinates.encode(
            coordinates.widen(mixtures, self.engine.n_components), take(self.pads, series)
        )

    def decode(self, point: NDArray, series: NDArray) -> Proportions:
        return coordinates.decode(point, *take((self.pads, self.limits), series))

    def components(self, point: NDArray, series: NDArray, sizes: NDArray | None = None) -> Components:
        """The mixtures at `point`, which by default use every component."""
        full = np.full(len(series), self.engine.n_components)
        return to_components(self.decode(point, series), full if sizes is None else sizes)

    def problems(self, starts: Starts, overdispersed: bool, tolerance: float) -> Problems:
        """`starts` with the whole box of their model."""
        # Single trials say nothing about overdispersion.
        is_free = overdispersed & (self.summary.depth[starts.series] > 1)
        box = coordinates.model_box(take(self.limits, starts.series), starts.sizes, is_free)
        return Problems(*starts, *box, tolerance + self.rounding[starts.series])

    def maximise(self, problems: Problems, overdispersed: bool, level: int = -1) -> Solutions:
        return maximise(self.engine, self.stores[level], self.pads, problems, overdispersed)

    def log_coefficients(self) -> NDArray:
        """Each series' sum of ln C(n, h), which the fitter leaves out."""
        h, n = self.listed.successes, self.listed.trials
        return self.listed.total(gammaln(n + 1) - gammaln(h + 1) - gammaln(n - h + 1))

    def deep_series(self) -> NDArray:
        return np.flatnonzero(self.summary.depth > _DEEP)

    def exact_log_likelihood(self, components: Components, series: NDArray) -> NDArray:
        """The log-likelihood of some series by `log_pmf`, which is slower and exact at any depth."""
        pairs = select(self.levels[-1], series)
        of_pair = series[pairs.series]

        def log_probabilities(rows: NDArray) -> NDArray:
            parameters = (part[of_pair[rows]] for part in components)
            return logsumexp(log_joint(pairs.successes[rows], pairs.trials[rows], *parameters), axis=1)

        return pairs.total(map_blocks(log_probabilities, len(of_pair), min(len(of_pair), _RESCORING_BLOCK)))
