"""Each class's density, as a mixture on standard scores. Every configuration of the classifier has one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax import mixtures
from bmmjax.classifier import scales
from bmmjax.classifier.class_mixtures import ClassMixtures, Schedule, fit_class_mixtures
from bmmjax.classifier.training import Training
from bmmjax.mixtures.classes import ClassSampler

_FEW_COLUMNS, _MOST_FULL_COLUMNS = 24, 64
_TRUNCATIONS = (4, 8, 12, 16, 24, 32, 48)
_ADDED_VARIANCE = 0.01  # keeps a component from collapsing onto ties


class Settings(NamedTuple):
    n_components: int | None
    concentration: float | None
    variance: float | None  # the paper's known variance, if its model is wanted
    schedule: Schedule


def make_kernel(normal: mixtures.ConjugateKernel, training: Training) -> mixtures.ConjugateKernel:
    """A gap in any column makes all columns allow gaps, so that the folds of a table get the same kernel."""
    parts = [part for part in (normal, mixtures.Categorical(training.levels)) if part.width]
    kernel = parts[0] if len(parts) == 1 else mixtures.Product(tuple(parts))
    return kernel.for_data(np.full((1, kernel.width), training.x.sum()))


def normal_kernel(width: int, most_full: int) -> mixtures.ConjugateKernel:
    return mixtures.FullNormal(width) if width <= most_full else mixtures.DiagonalNormal(width)


def _transform(
    x: NDArray, n_numeric: int, class_scales: NDArray | None, position: int | NDArray
) -> tuple[NDArray, NDArray]:
    """What the mixture of the class at `position` sees, and the log-Jacobian."""
    numbers, codes = np.split(x, [n_numeric], axis=1)
    if class_scales is None:
        numbers, log_slopes = scales.compress(numbers)
    else:
        centre, scale = np.moveaxis(class_scales[position], -2, 0)
        numbers, log_slopes = (numbers - centre) / scale, -np.log(scale)
    return np.c_[numbers, codes], (log_slopes * ~np.isnan(numbers)).sum(axis=1)


class Density(NamedTuple):
    mixtures: ClassMixtures
    n_numeric: int
    class_scales: NDArray | None  # (classes, 2, numeric): each class's centre and scale in the paper's model

    def _by_class(self, x: NDArray, score: Callable[[ClassMixtures, NDArray, int], NDArray]) -> NDArray:
        parts = [self.mixtures]
        if self.class_scales is not None:
            parts = [self.mixtures.of_class(position) for position in range(len(self.class_scales))]
        columns = []
        for position, part in enumerate(parts):
            values, log_jacobian = _transform(x, self.n_numeric, self.class_scales, position)
            columns.append(score(part, values, position) + log_jacobian[:, None])
        return np.concatenate(columns, axis=-1)

    def log_densities(self, x: NDArray, holders: NDArray | None = None) -> NDArray:
        """(rows, classes). Training rows are left out if `holders` gives their component in each draw."""

        def score(part: ClassMixtures, values: NDArray, first: int) -> NDArray:
            if holders is None:
                return part.log_densities(values)
            local = holders - first * part.mass.shape[2]
            return part.log_densities(values, np.where((local >= 0) & (local < part.mass[0].size), local, -1))

        return self._by_class(x, score)

    def drawn_log_densities(self, x: NDArray, count: int, seed: int) -> NDArray:
        return self._by_class(
            x, lambda part, values, first: part.drawn_log_densities(values, count, seed + first)
        )

    def simulate(self, position: int, n_rows: int, generator: np.random.Generator) -> NDArray:
        rows = self.mixtures.simulate(position, n_rows, generator)
        numbers, codes = np.split(rows, [self.n_numeric], axis=1)
        if self.class_scales is None:
            return np.c_[scales.expand(numbers), codes]
        centre, scale = self.class_scales[position]
        return np.c_[centre + scale * numbers, codes]


def _class_scales(training: Training) -> NDArray:
    """A column that does not vary within a class keeps the scale of the whole table."""
    numbers = np.ma.masked_invalid(training.x[:, : training.n_numeric])
    classes = (numbers[training.y == position] for position in range(len(training.class_sizes)))
    table = np.array([[x.mean(axis=0).filled(0), x.std(axis=0, ddof=1).filled(0)] for x in classes])
    table[:, 1] = np.where(table[:, 1] > 1e-12, table[:, 1], 1)
    return table


def _starting_points(x: NDArray, training: Training) -> NDArray:
    """Points whose distances say how alike rows are. Every level gets a random direction."""
    generator, codes = np.random.default_rng(0), np.nan_to_num(x[:, training.n_numeric :]).astype(int)
    directions = np.zeros((len(x), 16 * bool(training.levels)))
    for column, levels in zip(codes.T, training.levels, strict=True):
        directions += generator.normal(0, 1 / 4, (levels, 16))[column]
    return np.c_[np.nan_to_num(x[:, : training.n_numeric]), directions]


def make_sampler(training: Training, settings: Settings) -> ClassSampler:
    width, sizes = training.n_numeric, training.class_sizes
    normal = normal_kernel(width, _MOST_FULL_COLUMNS)
    if settings.variance is not None:
        normal = mixtures.KnownVarianceNormal(width, settings.variance)
    # Full covariances are slow, and need about as many rows as columns. The thresholds are not round
    # numbers, so that all folds of a table get the same truncation and share their compiled programs.
    rows_each = 1.17 * width if isinstance(normal, mixtures.FullNormal) and width > _FEW_COLUMNS else 0
    fitting = [
        h for h in _TRUNCATIONS if (h <= 8 or 0.77 * h * h <= sizes.max()) and h * rows_each <= sizes.max()
    ]
    size = settings.n_components or max(fitting, default=_TRUNCATIONS[0])
    prior = mixtures.OneMixtureAClass(settings.concentration, classes=len(sizes))
    return ClassSampler(make_kernel(normal, training), prior, size)


def fit_density(
    training: Training,
    settings: Settings,
    sampler: ClassSampler,
    generator: np.random.Generator,
    tick: Callable[[int], None],
) -> tuple[Density, NDArray]:
    """The densities, and each training row's component in each draw."""
    is_paper = settings.variance is not None
    class_scales = _class_scales(training) if is_paper else None
    x, _ = _transform(training.x, training.n_numeric, class_scales, training.y)
    variance = np.broadcast_to(0.0 if is_paper else training.rounding_variance + _ADDED_VARIANCE, x.shape)
    fitted, holders = fit_class_mixtures(
        x, training.y, variance, _starting_points(x, training), sampler, settings.schedule, generator, tick
    )
    return Density(fitted, training.n_numeric, class_scales), holders
