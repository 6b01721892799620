"""The whole classifier: the classes' densities, and the further members that the pool joins to them."""

import dataclasses
import operator
from collections.abc import Callable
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
from bmmjax.classifier.density import (
    Density,
    Settings,
    fit_density,
    make_kernel,
    make_sampler,
    normal_kernel,
)
from bmmjax.classifier.local_mixture import LocalMixture, fit_local_mixture
from bmmjax.classifier.scales import Ranks, learn_ranks
from bmmjax.classifier.training import Training, class_shares, sample_weights
from bmmjax.mixtures.classes import ClassSampler

_MOST_FULL_COLUMNS = 128
_ADDED_VARIANCE = 0.001
_SMOOTH_SCHEDULE = Schedule(n_sweeps=20, n_draws=2, one_cluster=True)
_CHEAP_SWEEP = 2e4  # components × features, below which a sweep is not worth a program of its own
_CELLS_A_SPAN, _LEAST_SPAN = 2**23, 512
_ROWS_A_COLUMN = 100


class Members(NamedTuple):
    """All of them work on ranks, so that no monotone change of a column alters them."""

    ranks: Ranks
    smooth: ClassMixtures  # one component a class, on normal scores
    local: LocalMixture
    columns: ColumnMixtures
    pool: pool.Pool


class Classifier(NamedTuple):
    log_shares: NDArray
    density: Density | None  # None if no column varies
    members: Members | None

    def _posterior(self, log_densities: NDArray) -> NDArray:
        return log_softmax(log_densities + self.log_shares, axis=-1)

    def _over_spans(self, work: Callable[[slice], NDArray], x: NDArray, count: int = 1) -> NDArray:
        """Results are joined along their last axis but one. `count` are made for each row."""
        blocks = _CELLS_A_SPAN // (len(self.log_shares) * (x.shape[1] + 3 * count)) // _LEAST_SPAN
        most = np.clip(blocks * _LEAST_SPAN, _LEAST_SPAN, 4 * block_size(len(x)))
        return np.concatenate(in_parallel(work, spans(len(x), most)), axis=-2)

    def log_densities(self, x: NDArray) -> NDArray:
        if (density := self.density) is None:
            return np.zeros((len(x), len(self.log_shares)))
        return self._over_spans(lambda rows: density.log_densities(x[rows]), x)

    def _pooled(self, x: NDArray, log_densities: NDArray, members: Members) -> NDArray:
        scales, smooth, local, columns, weights = members
        ranks = scales.look_up(scales.ranks, x)
        log_posteriors = [
            self._posterior(log_densities),
            self._posterior(smooth.log_densities(scales.look_up(scales.scores, x))),
            local.log_posteriors(ranks, np.ones((1, len(local.classes))))[0],
        ]
        return weights.log_probabilities(
            pool.gather(log_posteriors, columns.log_ratios(ranks), x, self.log_shares)
        ).T

    def log_probabilities(self, x: NDArray, log_densities: NDArray) -> NDArray:
        if (members := self.members) is None:
            return self._posterior(log_densities)
        return self._over_spans(lambda rows: self._pooled(x[rows], log_densities[rows], members), x)

    def _drawn(self, x: NDArray, count: int, seed: int) -> NDArray:
        if self.density is None:
            return np.broadcast_to(self.log_shares, (count, len(x), len(self.log_shares)))
        first = self._posterior(self.density.drawn_log_densities(x, count, seed))
        if self.members is None:
            return first
        scales, smooth, local, columns, weights = self.members
        ranks, generator = scales.look_up(scales.ranks, x), np.random.default_rng(seed)
        second = self._posterior(
            smooth.drawn_log_densities(scales.look_up(scales.scores, x), count, seed + 1)
        )
        # The weights of the rows' own components are Dirichlet: the Bayesian bootstrap.
        third = local.log_posteriors(ranks, generator.standard_exponential((count, len(local.classes))))
        evidence = (
            pool.gather(list(own), columns.redrawn(generator).log_ratios(ranks), x, self.log_shares)
            for own in zip(first, second, third, strict=True)
        )
        return np.array([weights.log_probabilities(own).T for own in evidence])

    def drawn_log_probabilities(self, x: NDArray, count: int, seed: int) -> NDArray:
        """(count, rows, classes). Every span of rows gets the same draws."""
        return self._over_spans(lambda rows: self._drawn(x[rows], count, seed), x, count)


class Fit(NamedTuple):
    classifier: Classifier
    left_out: NDArray  # the scored rows' log-probabilities
    components: NDArray  # of each training row, in the last draw


def _fit_smooth(
    training: Training, sampler: ClassSampler, ranks: Ranks, generator: np.random.Generator
) -> tuple[ClassMixtures, NDArray]:
    """`sampler` is that of the densities, whose compiled sweep this shares where it can."""
    x = ranks.look_up(ranks.scores, training.x)
    kernel = make_kernel(normal_kernel(training.n_numeric, _MOST_FULL_COLUMNS), training)
    if (
        kernel != sampler.kernel
        or sampler.prior.n_groups * sampler.n_components * kernel.n_statistics > _CHEAP_SWEEP
    ):
        sampler = dataclasses.replace(sampler, kernel=kernel, n_components=1)
    variance = np.nan_to_num(ranks.look_up(ranks.variances, training.x)) + _ADDED_VARIANCE
    smooth, own = fit_class_mixtures(
        x, training.y, variance, x, sampler, _SMOOTH_SCHEDULE, generator, lambda _: None
    )
    return smooth, smooth.log_densities(x[training.scored], own[:, training.scored])


def fit_classifier(
    training: Training, settings: Settings, is_pooled: bool, seed: int, tick: Callable[[int], None]
) -> Fit:
    make_room_for_programs()
    scored, generators = training.scored, np.random.default_rng(seed).spawn(4)
    classifier = Classifier(np.log(class_shares(training.class_sizes)), None, None)
    if not training.x.shape[1]:
        return Fit(classifier, np.tile(classifier.log_shares, (len(scored), 1)), training.y)

    sampler = make_sampler(training, settings)

    def densities() -> Fit:
        density, own = fit_density(training, settings, sampler, generators[0], tick)
        left_out = classifier._posterior(density.log_densities(training.x[scored], own[:, scored]))
        return Fit(classifier._replace(density=density), left_out, own[-1])

    if not is_pooled:
        return densities()
    scales = learn_ranks(training.x[:, : training.n_numeric])
    ranks = scales.look_up(scales.ranks, training.x)

    def sampled() -> tuple[Any, Any]:
        return densities(), _fit_smooth(training, sampler, scales, generators[2])

    def on_ranks() -> tuple[Any, Any]:
        local = fit_local_mixture(training, ranks, generators[1])
        return local, fit_column_mixtures(training, ranks, scored[:0])

    # The two halves take about equally long, to compile and to run.
    halves = in_parallel(operator.call, [sampled, on_ranks])
    (fit, (smooth, smooth_left_out)), ((local, local_left_out), (columns, ratios)) = halves
    log_posteriors = [fit.left_out, classifier._posterior(smooth_left_out), local_left_out]
    evidence = pool.gather(log_posteriors, ratios, training.x[scored], classifier.log_shares)

    def without(is_held: NDArray) -> pool.Evidence:
        """A row's label shapes its neighbours' evidence, which the columns' weights would pass back."""
        if len(ranks) > _ROWS_A_COLUMN * ranks.shape[1]:
            return evidence
        _, blind = fit_column_mixtures(training, ranks, scored[is_held])
        return pool.gather(log_posteriors, blind, training.x[scored], classifier.log_shares)

    counts = sample_weights(training.y[scored], training.class_sizes)
    weights, left_out = pool.fit_pool(
        evidence, without, training.y[scored], counts, classifier.log_shares, generators[3]
    )
    members = Members(scales, smooth, local, columns, weights)
    return Fit(fit.classifier._replace(members=members), left_out, fit.components)
