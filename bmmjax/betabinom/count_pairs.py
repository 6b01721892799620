"""Series of counts as their distinct (h, n) pairs, exact or coarsened. NumPy only."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Coarsening keeps a count of successes or failures up to this size exact.
_SMALL_COUNT = 4
_SHORT_SERIES = 512


class CountPairs(NamedTuple):
    """(h, n) pairs with the number of observations at each. Series i is at offsets[i]:offsets[i + 1]."""

    successes: NDArray
    trials: NDArray
    frequency: NDArray
    offsets: NDArray

    @property
    def lengths(self) -> NDArray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def series(self) -> NDArray:
        """The series of each pair."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths)

    def total(self, values: NDArray | float) -> NDArray:
        """The sum of `values` over each series' observations."""
        sums = np.add.reduceat(np.append(self.frequency * values, 0), self.offsets[:-1])
        return np.where(self.lengths > 0, sums, 0)


class Block(NamedTuple):
    """Several series. Zeros that a sparse matrix leaves out are counted by their number of trials."""

    listed: CountPairs
    zero_trials: NDArray  # ascending
    zero_counts: NDArray  # (series, zero_trials)


class Summary(NamedTuple):
    """The scale of each series."""

    observations: NDArray
    trials: NDArray
    rate: NDArray  # pooled, and strictly between 0 and 1
    depth: NDArray  # the mean n over all trials, at least 1


def summarise(block: Block) -> Summary:
    listed = block.listed
    observations, trials, squares = (
        listed.total(listed.trials**power) + np.einsum("sn,n->s", block.zero_counts, block.zero_trials**power)
        for power in range(3)
    )
    successes = np.clip(listed.total(listed.successes), 0.1, trials - 0.1)
    rate = np.divide(successes, trials, out=np.full_like(trials, 0.5), where=trials > 0.2)
    return Summary(observations, trials, rate, np.maximum(squares / np.maximum(trials, 1e-300), 1))


def _group(series: NDArray, major: NDArray, minor: NDArray) -> tuple[NDArray, NDArray]:
    """An order that sorts by three whole, non-negative keys, and where each distinct triple starts."""
    sizes = [int(key.max(initial=0)) + 1 for key in (series, major, minor)]
    keys = [key.astype(np.int64, copy=False) for key in (series, major, minor)]
    if sizes[0] * sizes[1] * sizes[2] < 2**63:
        keys = [(keys[0] * sizes[1] + keys[1]) * sizes[2] + keys[2]]
    order = np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])
    return order, np.flatnonzero(np.any([np.diff(key[order], prepend=-1) for key in keys], axis=0))


def _offsets(series: NDArray, n_series: int) -> NDArray:
    return np.searchsorted(series, np.arange(n_series + 1))


def merge(series: NDArray, h: NDArray, n: NDArray, frequency: NDArray | None, n_series: int) -> CountPairs:
    """Merge equal observations, and drop those that say nothing: no trials, or a frequency of 0."""
    informative = n > 0 if frequency is None else (n > 0) & (frequency > 0)
    if not informative.all():
        series, h, n = series[informative], h[informative], n[informative]
        frequency = None if frequency is None else frequency[informative]
    order, starts = _group(series, h, n)
    totals = (
        np.diff(starts, append=len(order)) if frequency is None else np.add.reduceat(frequency[order], starts)
    )
    first = order[starts]
    h, n, totals = (x.astype(float) for x in (h[first], n[first], totals))
    return CountPairs(h, n, totals, _offsets(series[first], n_series))


def select(pairs: CountPairs, series: NDArray) -> CountPairs:
    """The pairs of `series`, which may repeat."""
    lengths = pairs.lengths[series]
    offsets = np.append(0, np.cumsum(lengths))
    index = np.arange(offsets[-1]) + np.repeat(pairs.offsets[series] - offsets[:-1], lengths)
    return CountPairs(pairs.successes[index], pairs.trials[index], pairs.frequency[index], offsets)


def listed_block(pairs: CountPairs) -> Block:
    """A block in which every observation is listed."""
    return Block(pairs, np.empty(0), np.empty((len(pairs.lengths), 0)))


def implicit_zero_block(nonzero: CountPairs, trials: NDArray, frequency: NDArray) -> Block:
    """A block whose series share their observations: `frequency` of them at each distinct `trials`."""
    counts = np.tile(frequency.astype(float), (len(nonzero.lengths), 1))
    flat = nonzero.series * len(trials) + np.searchsorted(trials, nonzero.trials)
    np.subtract.at(counts.reshape(-1), flat, nonzero.frequency)
    return Block(nonzero, trials.astype(float), counts)


def _depth_bin(trials: NDArray, resolution: NDArray | int) -> NDArray:
    return np.floor(np.log2(trials) * resolution)


def _coarsen_listed(pairs: CountPairs, resolution: int) -> CountPairs:
    h, n, frequency, series = pairs.successes, pairs.trials, pairs.frequency, pairs.series
    rarer = np.minimum(h, n - h)
    is_small = rarer <= _SMALL_COUNT
    fineness = np.where(rarer <= 1, resolution, 2 * resolution)
    depth = _depth_bin(n, fineness)
    # On the arcsine scale a binomial has unit variance, so no bin is wider than a component can be.
    rate = np.floor(2 * np.sqrt(fineness * np.exp2(depth / fineness)) * np.arcsin(np.sqrt(h / n)))
    # In a short series single observations make the local optima, so they stay apart.
    is_short = (pairs.lengths <= _SHORT_SERIES)[series]
    position = np.where(is_short, np.arange(len(h)) - pairs.offsets[series], rate)
    outcome = np.where(is_small, 2 * rarer + (h > rarer), 2 * _SMALL_COUNT + 2 + position)
    order, starts = _group(series, depth, outcome)
    total, hits, misses = (np.add.reduceat((frequency * x)[order], starts) for x in (1, h, n - h))
    hits /= total
    return CountPairs(hits, hits + misses / total, total, _offsets(series[order[starts]], len(pairs.lengths)))


def _join(listed: CountPairs, zero_trials: NDArray, zero_counts: NDArray) -> CountPairs:
    """Put each series' zeros in front of its listed pairs."""
    n_series, width = zero_counts.shape
    if width == 0:
        return listed
    offsets = listed.offsets + width * np.arange(n_series + 1)
    position = np.arange(listed.offsets[-1]) + width * (listed.series + 1)
    is_zero = np.ones(offsets[-1], bool)
    is_zero[position] = False
    joined = np.zeros((3, offsets[-1]))
    joined[:, position] = listed[:3]
    joined[1][is_zero] = np.broadcast_to(zero_trials, zero_counts.shape).ravel()
    joined[2][is_zero] = zero_counts.ravel()
    return CountPairs(joined[0], joined[1], joined[2], offsets)


def exact_pairs(block: Block) -> CountPairs:
    return _join(*block)


def coarse_pairs(block: Block, resolution: int) -> CountPairs:
    """Replace similar observations by their mean, with `resolution` bins to a doubling of the trials."""
    starts = np.flatnonzero(np.diff(_depth_bin(block.zero_trials, resolution), prepend=-1))
    counts, trials = (np.add.reduceat(block.zero_counts * x, starts, axis=1) for x in (1, block.zero_trials))
    mean_trials = np.divide(trials, counts, out=np.ones_like(trials), where=counts > 0)
    return _join(_coarsen_listed(block.listed, resolution), mean_trials, counts)
