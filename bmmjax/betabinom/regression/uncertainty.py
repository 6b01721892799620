"""How well a regression's coefficients are known: profile intervals, tests, and posterior draws."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, chdtri, expit, log_softmax, logsumexp, ndtri, softmax
from scipy.stats import qmc

from bmmjax._numerics.shapes import map_blocks
from bmmjax._runtime.threads import in_parallel
from bmmjax.betabinom.pmf import log_pmfs
from bmmjax.betabinom.regression.fitting import FLAT, Optimum, Regression
from bmmjax.betabinom.regression.objective import DISPERSION_LIMIT, MEAN_LIMIT, Prior, Rows

_MOST_ROUNDS = 40
_PRIOR_ROWS = 256  # for each part
_PROBABILITIES = 1 << 22  # rows × components × draws
_FEWEST_DRAWS, _MOST_DRAWS = 64, 4096


def shapes(rows: Rows, coefficients: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Log-weights, α and β of shape (rows, ..., K), for coefficients of shape (..., K, columns)."""
    mean, dispersion, weight = (np.moveaxis(x, -1, 0) for x in rows.predictors(coefficients))
    mean, size = (
        mean.clip(-MEAN_LIMIT, MEAN_LIMIT),
        np.exp(-dispersion.clip(-DISPERSION_LIMIT, DISPERSION_LIMIT)),
    )
    return log_softmax(weight, axis=-1), expit(mean) * size, expit(-mean) * size


def take_rows(rows: Rows, chosen: NDArray) -> Rows:
    return jax.tree.map(lambda x: x[:, chosen], rows)


def log_probabilities(rows: Rows, draws: NDArray) -> NDArray:
    """Each row's exact log-probability under each draw of the coefficients, as (rows, draws)."""

    def of_block(chosen: NDArray) -> NDArray:
        log_weights, alpha, beta = shapes(block := take_rows(rows, chosen), draws)
        h, n = block.counts[:2, :, None, None]
        return logsumexp(log_weights + log_pmfs(h, n, alpha, beta), axis=-1)

    count = rows.counts.shape[1]
    return map_blocks(of_block, count, min(count, (1 << 16) // len(draws) + 1))


class Profiler:
    """Refits a regression with some combinations of its coefficients held."""

    def __init__(self, regression: Regression, optimum: Optimum) -> None:
        self.regression, self.optimum, self.point = regression, optimum, optimum.coefficients.ravel()
        # Row j of `contrasts` gives the user's coefficient j, counted through the components in turn.
        self.contrasts = np.kron(np.eye(len(optimum.coefficients)), regression.transform)
        information, directions = regression.principal_directions(optimum)
        is_flat = information < FLAT
        loadings = self.contrasts @ directions
        self.is_unbounded = np.linalg.norm(loadings[:, is_flat], axis=1) > 1e-3 * np.linalg.norm(
            self.contrasts, axis=1
        )
        self.errors = np.where(
            self.is_unbounded, np.nan, np.sqrt(loadings[:, ~is_flat] ** 2 @ (1 / information[~is_flat]))
        )
        self.covariance = directions / np.maximum(information, 100 * FLAT) @ directions.T
        self.fallback = regression.without_flat_directions(optimum).ravel() if is_flat.any() else None

    def refit(self, start: NDArray, held: NDArray, values: NDArray | float) -> Optimum:
        """The best fit with `held` · coefficients = `values`. `start` moves there along the ridge."""
        along = self.covariance @ held.T @ np.linalg.inv(held @ self.covariance @ held.T)
        points = [start] if self.fallback is None else [start, self.fallback]
        starts = [(x + along @ (values - held @ x)).reshape(self.optimum.coefficients.shape) for x in points]
        return max((self.regression.maximise(x, held) for x in starts), key=lambda found: found.value)

    def statistic(self, found: Optimum) -> float:
        return max(2 * (self.optimum.value - found.value), 0)

    def end(self, contrast: NDArray, quantile: float) -> float:
        """How far `contrast` · coefficients can rise before the root of the statistic reaches `quantile`."""
        unit = contrast / np.linalg.norm(contrast)
        distance = min(quantile * np.sqrt(unit @ self.covariance @ unit), 2)
        start, inside, outside, limit = self.point, 0.0, np.inf, 60 + 2 * np.linalg.norm(self.point)
        for _ in range(_MOST_ROUNDS):
            found = self.refit(start, unit[None], unit @ self.point + distance)
            root, slope = np.sqrt(self.statistic(found)), -found.gradient @ unit
            # Newton's method on the root, which is nearly linear, within a bracket.
            proposal = distance + (quantile - root) * root / slope if slope > 0 and root > 0.01 else np.inf
            if abs(root - quantile) < 2e-3 and np.isfinite(proposal):
                return proposal * np.linalg.norm(contrast)
            if root < quantile:
                start, inside = found.coefficients.ravel(), distance
            else:
                outside = distance
            if inside > limit:
                return np.inf
            proposal = min(proposal, 2 * distance + 1)
            distance = proposal if inside < proposal < outside else (inside + outside) / 2
        return distance * np.linalg.norm(contrast)

    def table(self, chosen: NDArray, level: float) -> NDArray:
        """For each of the `chosen` coefficients: standard error, low, high and p-value."""
        quantile = float(ndtri((1 + level) / 2))

        def row(j: int) -> list[float]:
            contrast = self.contrasts[j]
            estimate = contrast @ self.point
            p_value = chdtrc(1, self.statistic(self.refit(self.point, contrast[None], 0.0)))
            low, high = estimate - self.end(-contrast, quantile), estimate + self.end(contrast, quantile)
            return [self.errors[j], low, high, p_value]

        return np.reshape(in_parallel(row, chosen.tolist()), (-1, 4))

    def test(self, columns: list[int]) -> tuple[float, int]:
        """The likelihood-ratio statistic for these columns in every component, and its degrees of freedom."""
        regression, size = self.regression, len(self.optimum.coefficients)
        first = int(regression.part[columns[0]] == 2)  # the first component's weight is the reference
        held = self.contrasts[(np.arange(first, size)[:, None] * len(regression.part) + columns).ravel()]
        fits = self.refit(self.point, held, 0.0), regression.search(size, regression.transform[columns])
        return min(map(self.statistic, fits)), len(held)


class CoefficientDraws(NamedTuple):
    coefficients: NDArray  # (draws, K, columns)
    probability: NDArray


def _prior(regression: Regression) -> Prior:
    """Each part's prior lies on rows by their leverage, so that every group gets a whole prior."""
    rows, chosen, shares = regression.rows, [], np.zeros((3, 3, _PRIOR_ROWS))
    for part, design in enumerate(rows.designs):
        running = np.cumsum(rows.counts[2] * ((design**2).sum(axis=0) + 1e-12))
        chosen.append(np.searchsorted(running, (np.arange(_PRIOR_ROWS) + 0.5) / _PRIOR_ROWS * running[-1]))
        shares[part, part] = len(design) / _PRIOR_ROWS
    return Prior(
        take_rows(rows, np.concatenate(chosen))._replace(counts=shares.reshape(3, -1)), regression.depth
    )


_log_prior = jax.jit(Prior.log_density)


def draw_coefficients(regression: Regression, optimum: Optimum, seed: int) -> CoefficientDraws:
    """Quasi-random draws from a Student's t at the posterior's mode, weighted by their importance."""
    prior, rows, shape = _prior(regression), regression.rows, optimum.coefficients.shape
    mode = regression.maximise(regression.without_flat_directions(optimum), prior=prior)
    information, directions = regression.principal_directions(mode)
    dimension, root = len(information), directions / np.sqrt(np.maximum(information, 0.05))
    # Many rows leave a normal posterior, which needs few draws.
    count = int(
        np.clip(
            2 ** int(np.log2(_PROBABILITIES / (shape[0] * rows.counts.shape[1]) + 1)),
            _FEWEST_DRAWS,
            _MOST_DRAWS,
        )
    )
    df = 4 + min(rows.counts[2].sum(), 1e6) / (20 * max(dimension, 1))
    uniform = qmc.Sobol(dimension + 1, rng=seed).random(count // 2).clip(1e-9, 1 - 1e-9)
    half = ndtri(uniform[:, 1:]) * np.sqrt(df / chdtri(df, uniform[:, :1]))
    scores = np.vstack([half, -half])
    draws = mode.coefficients + (scores @ root.T).reshape(-1, *shape)
    log_posterior = rows.counts[2] @ log_probabilities(rows, draws) + np.asarray(_log_prior(prior, draws))
    log_ratio = log_posterior + (df + dimension) / 2 * np.log1p((scores**2).sum(axis=1) / df)
    # With many coefficients a few draws could take all the weight. It is flattened until a tenth count.
    while 1 / (softmax(log_ratio) ** 2).sum() < count / 10:
        log_ratio = 0.8 * log_ratio
    return CoefficientDraws(draws, softmax(log_ratio))
