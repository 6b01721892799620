"""The kernel's parameters at their mode given some labels, and Laplace's approximation around that mode."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, log_expit

from bmmjax._numerics.shapes import spans
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax.clones.entries import Entries, Pairs
from bmmjax.mixtures.kernels.beta_binomial import (
    BetaBinomial,
    Expansion,
    PairFunction,
    log_precision,
    pair_expansion,
    pair_value,
)

_BLOCK = 2048
_MOST_STEPS, _LONGEST_STEP, _NEGLIGIBLE_GAIN = 12, 2.0, 0.05
_FIRST_OVERDISPERSION = 0.02


class Mode(NamedTuple):
    """Parameters, whose last axis is the column."""

    logit: NDArray  # (clusters, columns)
    level: NDArray
    slope: NDArray


@functools.partial(jax.jit, static_argnums=0, compiler_options=SHORT_LOOP_OPTIONS)
def _of_block(function: PairFunction, block: jax.Array) -> jax.Array:
    h, n, logit, level, slope = block
    return function(h, n, logit, log_precision(logit, level, slope), slope)


def _evaluate(function: PairFunction, *arrays: NDArray) -> NDArray:
    """`function` of h, n, the logit, the level and the slope, through one compiled shape."""
    size, results = len(arrays[0]), []
    with double_precision():
        for span in spans(size, _BLOCK) or [slice(0, 0)]:
            block = np.zeros((len(arrays), _BLOCK))
            block[:, : span.stop - span.start] = [x[span] for x in arrays]
            results.append(_of_block(function, block))
    return np.concatenate(results, 1)[:, :size]


def pair_table(pairs: Pairs, logits: NDArray, mode: Mode) -> NDArray:
    """Log-probabilities without binomial coefficients, at (pairs, m) `logits` and the mode's precisions."""
    table, is_repeated = np.empty(logits.shape), pairs.n != 1
    table[~is_repeated] = -np.log1p(np.exp((1 - 2 * pairs.h[~is_repeated, None]) * logits[~is_repeated]))
    some = pairs.take(is_repeated)
    level, slope, logits = mode.level[some.column], mode.slope[some.column], logits[is_repeated]
    for part in spans(logits.shape[1], 16 * _BLOCK / max(len(level), 1)):
        h, n, levels, slopes = (np.tile(x, part.stop - part.start) for x in (some.h, some.n, level, slope))
        values = _evaluate(pair_value, h, n, logits[:, part].T.ravel(), levels, slopes)
        table[is_repeated, part] = values.reshape(part.stop - part.start, -1).T
    return table


def pair_expansions(pairs: Pairs, logit: NDArray, level: NDArray, slope: NDArray) -> Expansion:
    return Expansion(*_evaluate(pair_expansion, pairs.h, pairs.n, logit, level, slope))


class Tally(NamedTuple):
    """How often each cluster holds each pair, where that is not 0."""

    cluster: NDArray
    pair: NDArray
    frequency: NDArray


def tally(entries: Entries, labels: NDArray, n_clusters: int) -> Tally:
    table = entries.labelled(labels, n_clusters).sum(0).reshape(-1, n_clusters)[entries.group]
    pair, cluster = np.nonzero(table)
    return Tally(cluster, pair, table[pair, cluster])


class Laplace(NamedTuple):
    """Every cluster has a separate rate here. The last axis is the column."""

    mode: Mode
    shapes: NDArray  # (2, clusters, columns): a beta distribution close to each rate's posterior
    evidence: NDArray


class Prior(NamedTuple):
    """The kernel's prior, with each column's centre at its pooled rate."""

    kernel: BetaBinomial
    centre: NDArray

    def shapes(self) -> NDArray:
        return self.kernel.strength * (1 + np.exp([self.centre, -self.centre]))[:, None]


def _damped_counts(entries: Entries) -> NDArray:
    """Successes and failures, of which one deep entry cannot supply very many."""
    _, h, n = entries.pairs
    return np.array([h, n - h]) / (1 + (n - 1) * _FIRST_OVERDISPERSION)


def make_prior(entries: Entries) -> Prior:
    successes, failures = (entries.by_column(counts) + 0.5 for counts in _damped_counts(entries))
    return Prior(BetaBinomial(entries.n_columns), np.log(successes / failures))


def _newton(prior: Prior, mode: Mode, found: Expansion) -> tuple[Laplace, NDArray, Mode, NDArray]:
    """The approximation at `mode`, the log-posterior there, a step toward its peak, and the step's gain."""
    (level_mean, level_sd), (slope_mean, slope_sd) = prior.kernel.level, prior.kernel.slope
    prior_shapes, log_rates = prior.shapes(), log_expit(np.array([mode.logit, -mode.logit]))
    shapes = np.maximum(prior_shapes + np.array([found.successes, found.failures]), prior_shapes / 2)
    level, slope = (mode.level - level_mean) / level_sd, (mode.slope - slope_mean) / slope_sd
    value = (found.value + (prior_shapes * log_rates).sum(0)).sum(0) - (level**2 + slope**2) / 2

    # The log-precisions are a weighted regression on the extremity, here in standard units.
    x, gradient = 2 * np.log(np.cosh(mode.logit / 2)) * slope_sd, found.precision_gradient

    def information(weights: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        levels, slopes = 1 + level_sd**2 * weights.sum(0), 1 + (weights * x * x).sum(0)
        both = level_sd * (weights * x).sum(0)
        return levels, slopes, both, levels * slopes - both**2

    levels, slopes, both, determinant = information(
        np.maximum(found.precision_curvature, np.abs(gradient) / _LONGEST_STEP)
    )
    in_level, in_slope = level_sd * gradient.sum(0) - level, (gradient * x).sum(0) - slope
    level_step = (slopes * in_level - both * in_slope) / determinant
    slope_step = (levels * in_slope - both * in_level) / determinant
    logit_step = np.log(shapes[0] / shapes[1]) - mode.logit
    step = Mode(
        np.clip(logit_step, -_LONGEST_STEP, _LONGEST_STEP), level_step * level_sd, slope_step * slope_sd
    )
    gain = (logit_step**2 / (1 / shapes).sum(0)).sum(0) + level_step * in_level + slope_step * in_slope

    evidence = value + (betaln(*shapes) - (shapes * log_rates).sum(0) - betaln(*prior_shapes)).sum(0)
    evidence -= np.log(information(np.maximum(found.precision_curvature, 0))[-1]) / 2
    # The centre was fitted too, and several rates say more about it than one does.
    of_rates = np.maximum((shapes - prior_shapes).sum(0), 0) / (2 * np.cosh(prior.centre / 2)) ** 2
    of_centre = prior.kernel.strength * of_rates / (prior.kernel.strength + of_rates)
    evidence -= np.log1p(prior.kernel.centre[1] ** 2 * of_centre.sum(0)) / 2
    return Laplace(mode, shapes, evidence), value, step, gain / 2


def _take(tree: Any, columns: NDArray) -> Any:
    return jax.tree.map(lambda x: x[..., columns], tree)


def _put(tree: Any, columns: NDArray, values: Any) -> None:
    jax.tree.map(lambda x, new: x.__setitem__((..., columns), new), tree, values)


def approximate(entries: Entries, prior: Prior, counted: Tally, start: Mode | None = None) -> Laplace:
    """Newton's method on all columns at once. A column drops out as soon as it has converged.

    The search begins at the precisions of `start`, and at the weighted mean rates.
    """
    n_clusters, n_columns = int(counted.cluster.max(initial=0)) + 1, entries.n_columns
    pairs = entries.pairs.take(counted.pair)
    place, shape = counted.cluster * n_columns + pairs.column, (n_clusters, n_columns)
    shapes = prior.shapes() + [
        np.bincount(place, counted.frequency * counts[counted.pair], np.prod(shape)).reshape(shape)
        for counts in _damped_counts(entries)
    ]
    dispersion = [np.full(n_columns, mean) for mean, _ in (prior.kernel.level, prior.kernel.slope)]
    trial = Mode(np.log(shapes[0] / shapes[1]), *(dispersion if start is None else start[1:]))

    best = Laplace(jax.tree.map(np.copy, trial), shapes, np.zeros(n_columns))
    best_value, active = np.full(n_columns, -np.inf), np.arange(n_columns)
    cluster, column, frequency = counted.cluster, pairs.column, counted.frequency
    for _ in range(_MOST_STEPS):
        place = cluster * len(active) + column
        parameters = trial.logit.take(place), trial.level[column], trial.slope[column]
        found = Expansion._make(
            np.bincount(place, frequency * x, trial.logit.size).reshape(n_clusters, -1)
            for x in pair_expansions(pairs, *parameters)
        )
        here, value, step, gain = _newton(prior._replace(centre=prior.centre[active]), trial, found)
        is_better = value > best_value[active]
        _put((best, best_value), active[is_better], _take((here, value), is_better))
        trial = jax.tree.map(
            lambda x, change, kept, ok=is_better: np.where(ok, x + change, (x + kept) / 2),
            trial,
            step,
            _take(best.mode, active),
        )
        if not (goes_on := ~(gain < _NEGLIGIBLE_GAIN)).any():
            break
        active, trial, kept = active[goes_on], _take(trial, goes_on), goes_on[column]
        pairs, cluster, frequency = pairs.take(kept), cluster[kept], frequency[kept]
        column = (np.cumsum(goes_on) - 1)[column[kept]]
    return best
