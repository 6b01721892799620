"""The whole classifier: the classes' densities, and the three further members that the pool joins to them.

The smooth member is one normal per class on normal scores, which suits skewed columns and small samples.
The other two are in local_mixture.py and column_mixtures.py.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from bmmjax._numerics.shapes import block_size, spans
from bmmjax._runtime.compilation import make_room_for_programs
from bmmjax._runtime.threads import in_parallel
from bmmjax.classifier import pool
from bmmjax.classifier.class_mixtures import ClassMixtures, Schedule, fit_class_mixtures
from bmmjax.classifier.column_mixtures import ColumnMixtures, fit_column_mixtures
from bmmjax.classifier.density import Density, Settings, fit_density, make_kernel, make_sampler, normal_kernel
from bmmjax.classifier.local_mixture import LocalMixture, fit_local_mixture
from bmmjax.classifier.scales import Ranks, learn_ranks
from bmmjax.classifier.training import Training, class_shares, sample_weights
from bmmjax.mixtures.classes import ClassSampler

_MOST_FULL_COLUMNS = 128
_ADDED_VARIANCE = 0.001
_SMOOTH_SCHEDULE = Schedule(n_sweeps=20, n_draws=2, one_cluster=True)
_CHEAP_SWEEP = 2e4  # components × statistics, below which a sweep is not worth a program of its own
_VALUES_PER_SPAN, _SHORTEST_SPAN = 2**23, 512
_AMPLE_ROWS_PER_COLUMN = 100  # beyond which one label hardly changes the columns' evidence for other rows


def _bayes_rule(log_densities: NDArray, log_shares: NDArray) -> NDArray:
    return log_softmax(log_densities + log_shares, axis=-1)


class Members(NamedTuple):
    """All of them work on ranks, so that no monotone change of a column alters them."""

    ranks: Ranks
    smooth: ClassMixtures
    local: LocalMixture
    columns: ColumnMixtures
    pool: pool.Pool

    def _pool(self, x: NDArray, log_posteriors: Sequence[NDArray], log_ratios: NDArray) -> NDArray:
        return self.pool.log_probabilities(pool.gather(log_posteriors, log_ratios, x, self.pool.log_shares)).T

    def pooled_with(self, mixture: NDArray, x: NDArray) -> NDArray:
        """The pool's (rows, classes), given the log-probabilities from the classes' densities."""
        ranks, scores = self.ranks.ranks_and_scores(x)
        smooth = _bayes_rule(self.smooth.log_densities(scores), self.pool.log_shares)
        (local,) = self.local.log_posteriors(ranks, np.ones((1, len(self.local.classes))))
        return self._pool(x, [mixture, smooth, local], self.columns.log_ratios(ranks))

    def drawn_and_pooled_with(self, mixture: NDArray, x: NDArray, seed: int) -> NDArray:
        """As `pooled_with`, for (draws, rows, classes). Every member is drawn from its posterior."""
        (ranks, scores), n_draws = self.ranks.ranks_and_scores(x), len(mixture)
        smooth = _bayes_rule(self.smooth.drawn_log_densities(scores, n_draws, seed + 1), self.pool.log_shares)
        # The local components get Dirichlet weights, which is the Bayesian bootstrap.
        generator = np.random.default_rng(seed)
        row_weights = generator.exponential(size=(n_draws, len(self.local.classes)))
        draws = zip(mixture, smooth, self.local.log_posteriors(ranks, row_weights), strict=True)
        pooled = [self._pool(x, draw, self.columns.redrawn(generator).log_ratios(ranks)) for draw in draws]
        return np.array(pooled)


class Classifier(NamedTuple):
    log_shares: NDArray
    density: Density | None  # None if no column varies
    members: Members | None

    def _over_spans(self, work: Callable[[slice], NDArray], x: NDArray, n_draws: int = 1) -> NDArray:
        """`work` on spans of rows, to bound the memory. The rows are the last axis but one of a result."""
        rows = _VALUES_PER_SPAN // (len(self.log_shares) * (x.shape[1] + 3 * n_draws))
        most = np.clip(rows - rows % _SHORTEST_SPAN, _SHORTEST_SPAN, 4 * block_size(len(x)))
        return np.concatenate(in_parallel(work, spans(len(x), most)), axis=-2)

    def log_densities(self, x: NDArray) -> NDArray:
        if (density := self.density) is None:
            return np.zeros((len(x), len(self.log_shares)))
        return self._over_spans(lambda rows: density.log_densities(x[rows]), x)

    def log_probabilities(self, x: NDArray, log_densities: NDArray) -> NDArray:
        mixture = _bayes_rule(log_densities, self.log_shares)
        if (members := self.members) is None:
            return mixture
        return self._over_spans(lambda rows: members.pooled_with(mixture[rows], x[rows]), x)

    def drawn_log_probabilities(self, x: NDArray, n_draws: int, seed: int) -> NDArray:
        """(draws, rows, classes). Every span of rows gets the same draws."""
        log_shares, density, members = self
        if density is None:
            return np.tile(log_shares, (n_draws, len(x), 1))

        def of_span(rows: slice) -> NDArray:
            mixture = _bayes_rule(density.drawn_log_densities(x[rows], n_draws, seed), log_shares)
            return mixture if members is None else members.drawn_and_pooled_with(mixture, x[rows], seed)

        return self._over_spans(of_span, x, n_draws)


class Fit(NamedTuple):
    classifier: Classifier
    left_out: NDArray  # the scored rows' log-probabilities
    components: NDArray  # of each training row, in the last draw


def _fit_smooth(
    training: Training, scale: Ranks, scores: NDArray, sampler: ClassSampler, generator: np.random.Generator
) -> tuple[ClassMixtures, NDArray]:
    """The member and its left-out log-densities. It shares the densities' compiled `sampler` if it can."""
    kernel = make_kernel(normal_kernel(training.n_numeric, _MOST_FULL_COLUMNS), training)
    sweep_cost = sampler.prior.n_groups * sampler.n_components * kernel.n_statistics
    if kernel != sampler.kernel or sweep_cost > _CHEAP_SWEEP:
        sampler = dataclasses.replace(sampler, kernel=kernel, n_components=1)
    variances = np.nan_to_num(scale.score_variances(training.x)) + _ADDED_VARIANCE
    smooth, holders = fit_class_mixtures(
        scores, training.y, variances, scores, sampler, _SMOOTH_SCHEDULE, generator, lambda _: None
    )
    return smooth, smooth.log_densities(scores[training.scored], holders[:, training.scored])


def fit_classifier(
    training: Training, settings: Settings, is_pooled: bool, seed: int, tick: Callable[[int], None]
) -> Fit:
    make_room_for_programs()
    x, scored, generators = training.x, training.scored, np.random.default_rng(seed).spawn(4)
    log_shares = np.log(class_shares(training.class_sizes))
    if not x.shape[1]:
        return Fit(Classifier(log_shares, None, None), np.tile(log_shares, (len(scored), 1)), training.y)

    sampler = make_sampler(training, settings)

    def fit_densities() -> Fit:
        density, holders = fit_density(training, settings, sampler, generators[0], tick)
        left_out = _bayes_rule(density.log_densities(x[scored], holders[:, scored]), log_shares)
        return Fit(Classifier(log_shares, density, None), left_out, holders[-1])

    if not is_pooled:
        return fit_densities()
    scale = learn_ranks(x[:, : training.n_numeric])
    ranks, scores = scale.ranks_and_scores(x)

    def fit_by_sampling() -> tuple[Any, Any]:
        return fit_densities(), _fit_smooth(training, scale, scores, sampler, generators[2])

    def fit_on_ranks() -> tuple[Any, Any]:
        local = fit_local_mixture(training, ranks, generators[1])
        return local, fit_column_mixtures(training, ranks, hidden=scored[:0])

    # The two halves take about equally long, to compile and to run.
    halves = in_parallel(operator.call, [fit_by_sampling, fit_on_ranks])
    (fit, (smooth, smooth_left_out)), ((local, local_left_out), (columns, log_ratios)) = halves
    log_posteriors = [fit.left_out, _bayes_rule(smooth_left_out, log_shares), local_left_out]
    evidence = pool.gather(log_posteriors, log_ratios, x[scored], log_shares)

    def without(is_held: NDArray) -> pool.Evidence:
        """A row's label shapes its neighbours' evidence, which the columns' weights would pass back."""
        if len(x) > _AMPLE_ROWS_PER_COLUMN * x.shape[1]:
            return evidence
        _, blind = fit_column_mixtures(training, ranks, hidden=scored[is_held])
        return pool.gather(log_posteriors, blind, x[scored], log_shares)

    y = training.y[scored]
    row_weights = sample_weights(y, training.class_sizes)
    fitted_pool, left_out = pool.fit_pool(evidence, without, y, row_weights, log_shares, generators[3])
    members = Members(scale, smooth, local, columns, fitted_pool)
    return Fit(fit.classifier._replace(members=members), left_out, fit.components)
