"""The whole classifier: the classes' densities, and the further members that the pool joins to them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from bmmjax.classifiers import pool
from bmmjax.classifiers.class_mixtures import ClassMixtures, Schedule, fit_class_mixtures
from bmmjax.classifiers.column_mixtures import ColumnMixtures, fit_column_mixtures
from bmmjax.classifiers.density import (
    Density,
    Settings,
    fit_density,
    make_kernel,
    make_sampler,
    normal_kernel,
)
from bmmjax.classifiers.local_mixture import LocalMixture, fit_local_mixture
from bmmjax.classifiers.scales import Ranks, learn_ranks
from bmmjax.classifiers.training import Training, class_shares, sample_weights
from bmmjax.numerics.devices import current_device
from bmmjax.numerics.runtime import double_precision, make_room_for_programs
from bmmjax.numerics.shapes import spans

First = TypeVar("First")
Second = TypeVar("Second")

_MOST_FULL_COLUMNS = 128
_ADDED_VARIANCE = 0.001
_SMOOTH_SCHEDULE = Schedule(n_sweeps=20, n_draws=2, one_cluster=True)
_CHEAP_SWEEP = 2e4  # components × features, below which a sweep is not worth a program of its own
_CELLS_A_SPAN = 2**23
_ROWS_A_COLUMN = 100


def _side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """The two halves of the work take about equally long, to compile and to run."""
    device, worker = current_device(), ThreadPoolExecutor(1)

    def in_worker() -> Second:
        with double_precision(device):
            return second()

    try:
        future = worker.submit(in_worker)
        return first(), future.result()
    finally:
        worker.shutdown(wait=False)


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

    def _spans(self, x: NDArray, count: int) -> list[slice]:
        cells = len(self.log_shares) * (x.shape[1] + 3 * count)
        return spans(len(x), int(np.clip(_CELLS_A_SPAN // cells // 512, 1, 32)) * 512)

    def log_densities(self, x: NDArray) -> NDArray:
        if self.density is None:
            return np.zeros((len(x), len(self.log_shares)))
        return np.concatenate([self.density.log_densities(x[rows]) for rows in self._spans(x, 1)])

    def _pooled(self, x: NDArray, density: Density, members: Members) -> NDArray:
        scales, everyone = members.ranks, np.ones((1, len(members.local.classes)))
        ranks = scales.look_up(scales.ranks, x)
        log_densities, local = _side_by_side(
            lambda: [
                density.log_densities(x),
                members.smooth.log_densities(scales.look_up(scales.scores, x)),
            ],
            lambda: members.local.log_posteriors(ranks, everyone)[0],
        )
        ratios = members.columns.log_ratios(ranks)
        evidence = pool.gather([*map(self._posterior, log_densities), local], ratios, x, self.log_shares)
        return members.pool.log_probabilities(evidence).T

    def log_probabilities(self, x: NDArray) -> NDArray:
        if self.density is None or self.members is None:
            return self._posterior(self.log_densities(x))
        return np.concatenate(
            [self._pooled(x[rows], self.density, self.members) for rows in self._spans(x, 1)]
        )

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
        return np.concatenate([self._drawn(x[rows], count, seed) for rows in self._spans(x, count)], axis=1)


class Fit(NamedTuple):
    classifier: Classifier
    left_out: NDArray  # the scored rows' log-probabilities
    components: NDArray  # of each training row, in the last draw


def _fit_smooth(
    training: Training, settings: Settings, ranks: Ranks, generator: np.random.Generator
) -> tuple[ClassMixtures, NDArray]:
    x, sampler = ranks.look_up(ranks.scores, training.x), make_sampler(training, settings)
    kernel = make_kernel(normal_kernel(training.n_numeric, _MOST_FULL_COLUMNS), training)
    if (
        kernel != sampler.kernel
        or sampler.prior.n_groups * sampler.n_components * kernel.n_features > _CHEAP_SWEEP
    ):
        sampler = sampler._replace(kernel=kernel, n_components=1)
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
        return Fit(classifier, classifier.log_probabilities(training.x[scored]), training.y)

    def densities() -> Fit:
        density, own = fit_density(training, settings, generators[0], tick)
        left_out = classifier._posterior(density.log_densities(training.x[scored], own[:, scored]))
        return Fit(classifier._replace(density=density), left_out, own[-1])

    if not is_pooled:
        return densities()
    scales = learn_ranks(training.x[:, : training.n_numeric])
    ranks = scales.look_up(scales.ranks, training.x)

    def on_ranks() -> tuple[Any, Any]:
        return fit_local_mixture(training, ranks, generators[1]), fit_column_mixtures(
            training, ranks, scored[:0]
        )

    (fit, (smooth, smooth_left_out)), ((local, local_left_out), (columns, ratios)) = _side_by_side(
        lambda: (densities(), _fit_smooth(training, settings, scales, generators[2])), on_ranks
    )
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
