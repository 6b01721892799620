"""The search for a regression's maximum, on designs whose columns are made orthonormal."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, null_space
from scipy.special import expit, logit

from bmmjax._numerics.shapes import bucket, padded
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import in_parallel
from bmmjax.betabinom.fitting import descent
from bmmjax.betabinom.fitting.blocks import Settings
from bmmjax.betabinom.regression.objective import Prior, Problem, Rows

_BLOCK_ROWS = 2048
_ROWS_PER_CALL = 1 << 22  # so that Ctrl-C is heard
_STARTS = 12
# A direction with less information than this moves a logit by 100 for a fall of half a nat: it has no bound.
FLAT = 1e-4


class Optimum(NamedTuple):
    coefficients: NDArray  # (K, columns), of the orthonormal designs
    value: float  # the log-likelihood without the binomial coefficients
    gradient: NDArray
    information: NDArray
    converged: bool
    steps: int


@functools.partial(jax.jit, static_argnames="optimizer", compiler_options=SHORT_LOOP_OPTIONS)
def _climb(
    problem: Problem,
    progress: descent.Progress,
    tolerance: float,
    call: descent.Call,
    optimizer: descent.Optimizer,
) -> descent.Progress:
    unbounded = np.full(progress.point.shape, np.inf)
    return descent.climb(problem, progress, (-unbounded, unbounded), np.ones(1) * tolerance, call, optimizer)


def orthonormalise(matrix: NDArray, frequency: NDArray) -> NDArray:
    """The upper triangle T for which the columns of `matrix` · T are orthogonal, with a mean square of 1."""
    return np.linalg.inv(np.linalg.qr(matrix * np.sqrt(frequency / frequency.sum())[:, None], mode="r"))


class Regression:
    """The rows of a regression on the device. `transform` turns its coefficients into the user's."""

    def __init__(self, rows: Rows, settings: Settings) -> None:
        (_, n, frequency), self.settings = rows.counts, settings
        self._transforms = [orthonormalise(design.T, frequency) for design in rows.designs]
        self.transform, self.rows = block_diag(*self._transforms), self.orthonormal(rows)
        self.part = np.repeat(np.arange(3), list(map(len, rows.designs)))  # of each column
        self.depth = float(frequency @ (n * n) / (frequency @ n))
        # Tolerances take an observation to weigh at least 1, and cannot be finer than the value's rounding.
        rounding = 1e-15 * (frequency @ n + 2 * np.sqrt(frequency**2 @ n**2))
        default = 1e-9 if settings.optimizer is None else 1e-6
        self.tolerance = (settings.tol or default) * min(frequency.mean(), 1) + rounding
        size = min(bucket(len(n), 64), _BLOCK_ROWS)

        def in_blocks(x: NDArray) -> NDArray:
            n_blocks = -(-len(n) // size)
            return padded(x, len(x), n_blocks * size).reshape(len(x), n_blocks, size).swapaxes(0, 1)

        with double_precision():
            self.blocks = jax.device_put(jax.tree.map(in_blocks, self.rows))

    def orthonormal(self, rows: Rows) -> Rows:
        return rows._replace(
            designs=tuple(t.T @ x for t, x in zip(self._transforms, rows.designs, strict=True))
        )

    def basis(self, n_components: int, held: NDArray | None = None) -> NDArray:
        """Orthonormal directions that keep the first weight, and each combination in the rows of `held`."""
        size = n_components * len(self.part)
        first_weight = np.eye(size)[np.flatnonzero(self.part == 2)]
        if held is None:
            return np.delete(np.eye(size), np.flatnonzero(self.part == 2), axis=1)
        return null_space(np.vstack([first_weight, held / np.linalg.norm(held, axis=1, keepdims=True)]))

    def maximise(self, start: NDArray, held: NDArray | None = None, prior: Prior | None = None) -> Optimum:
        """Climb from `start`, without changing the combinations `held` of its flattened coefficients."""
        size, optimizer = start.size, self.settings.optimizer
        problem = Problem(self.blocks, start, padded(self.basis(len(start), held), size, size), prior)
        progress = descent.start(
            np.zeros((size, 1)), optimizer, (np.zeros((size, 1)), np.zeros((size, size, 1)))
        )
        max_steps = self.settings.max_iter or (300 if optimizer is None else 5000)
        call = descent.Call(1, max_steps, 1 + _ROWS_PER_CALL // self.rows.counts.shape[1], 0)
        while descent.is_unfinished(progress, self.tolerance, max_steps).any():
            progress = jax.device_get(_climb(problem, progress, self.tolerance, call, optimizer))
        value, (gradient, information) = -progress.best_value[0], progress.details
        point = start + (problem.basis @ progress.best_point).reshape(start.shape)
        converged = bool(progress.gain[0] <= self.tolerance and np.isfinite(value))
        return Optimum(
            point, float(value), -gradient[:, 0], information[..., 0], converged, int(progress.steps[0])
        )

    def _projection(self, part: int, values: NDArray | float) -> NDArray:
        """The coefficients whose predictor in one part is nearest to `values`, with 0 in the other parts."""
        frequency, coefficients = self.rows.counts[2], np.zeros(len(self.part))
        coefficients[self.part == part] = self.rows.designs[part] @ (frequency * values) / frequency.sum()
        return coefficients

    def first_start(self) -> NDArray:
        """One component: least squares on the empirical logits, and the overdispersion by moments."""
        (h, n, frequency), offsets = self.rows.counts, self.rows.offsets
        pooled = (frequency @ h + 0.5) / (frequency @ n + 1)
        mean = self._projection(0, logit((h + pooled) / (n + 1)) - offsets[0])
        rate = np.clip(expit(self.rows.predictors(mean)[0]), 1e-12, 1 - 1e-12)
        excess = (
            frequency @ ((h - n * rate) ** 2 / (n * rate * (1 - rate)) - 1) / max(frequency @ (n - 1), 1e-300)
        )
        rho = min(max(excess, 0.5 / self.depth), 0.5)
        return (mean + self._projection(1, logit(rho) - offsets[1]))[None]

    def without_flat_directions(self, optimum: Optimum) -> NDArray:
        """A start away from the boundaries, where the gradient is too small to lead a search back."""
        information, directions = self.principal_directions(optimum)
        flat = directions[:, information < FLAT]
        gap = (self.first_start() - optimum.coefficients).ravel()
        return optimum.coefficients + (flat @ (gap @ flat)).reshape(optimum.coefficients.shape)

    def principal_directions(self, optimum: Optimum) -> tuple[NDArray, NDArray]:
        """The eigenvalues and eigenvectors of the observed information."""
        basis = self.basis(len(optimum.coefficients))
        values, vectors = np.linalg.eigh(basis.T @ optimum.information @ basis)
        return values, basis @ vectors

    def _larger_starts(self, smaller: Optimum) -> list[NDArray]:
        """Each component split in two: apart in mean or overdispersion, and then also in their slopes."""
        fitted, starts = self.without_flat_directions(smaller), []
        generator = np.random.default_rng([self.settings.seed, len(fitted)])
        mean, dispersion, weight = (self._projection(part, 1.0) for part in range(3))
        predictors = self.rows.predictors(fitted)
        for number in range(self.settings.n_starts or _STARTS):
            for k in range(len(fitted)):
                rate, rho = (expit(np.median(predictor[k])) for predictor in predictors[:2])
                scale = min(np.sqrt((rho + 1 / self.depth) / max(rate * (1 - rate), 1e-12)), 2)
                share, step, wider = [(0.5, 1.5, 0), (0.1, 2.5, 0), (0.1, -2.5, 0), (0.3, 0, 2.5)][number % 4]
                slopes = (
                    generator.normal(size=len(mean))
                    * (self.part == 0)
                    * 2
                    / np.sqrt(max((self.part == 0).sum(), 1))
                )
                gap = scale * (step * mean + (number >= 4) * slopes) + wider * dispersion
                start = np.vstack([fitted, fitted[k]])
                start[k] += np.log1p(-share) * weight - share * gap - 0.5 * dispersion
                start[-1] += np.log(share) * weight + (1 - share) * gap - 0.5 * dispersion
                starts.append(start)
        return starts

    def in_order(self, coefficients: NDArray) -> NDArray:
        """Components by their mean rate over the rows, with the first as the weights' reference."""
        ordered = coefficients[np.argsort(expit(self.rows.predictors(coefficients)[0]) @ self.rows.counts[2])]
        return ordered - ordered[0] * (self.part == 2)

    def best_of(self, starts: Sequence[NDArray], held: NDArray | None = None) -> Optimum:
        with progress_bar("Fitting", len(starts), len(starts) > 2 and self.settings.progress) as advance:

            def climb(start: NDArray) -> Optimum:
                optimum = self.maximise(start, held)
                advance(1)
                return optimum

            return max(in_parallel(climb, starts), key=lambda optimum: optimum.value)

    def search(self, n_components: int, held: NDArray | None = None) -> Optimum:
        """The best fit in which the combinations `held` of each component's coefficients are 0."""

        def fit(starts: Sequence[NDArray]) -> Optimum:
            if held is None:
                return self.best_of(starts)
            free = null_space(held / np.linalg.norm(held, axis=1, keepdims=True))
            return self.best_of(
                [start @ free @ free.T for start in starts], np.kron(np.eye(len(starts[0])), held)
            )

        best = fit([self.first_start()])
        for _ in range(1, n_components):
            # The smaller fit with a component doubled is a start too, so that a larger fit is never worse.
            doubled = np.vstack([best.coefficients, best.coefficients[-1]])
            doubled[-2:] -= np.log(2) * self._projection(2, 1.0)
            best = fit([doubled, *self._larger_starts(best)])
        # A long step may have carried a search onto a boundary that is not the optimum.
        polished = fit([self.in_order(best.coefficients), self.in_order(self.without_flat_directions(best))])
        return polished._replace(steps=best.steps + polished.steps)
