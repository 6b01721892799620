"""Quantiles of Beta mixtures, and tail probabilities of beta-binomials. NumPy and SciPy only."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize.elementwise import find_root
from scipy.special import betainc, betaincc, expit, logit

_SMALLEST, _LARGEST = 1e-300, 1 - 1e-16
# A trapezoid rule in sinh(u): close nodes at the peak, and reach for exponential tails.
_NODES = np.linspace(-3.6, 3.6, 49)
_OFFSETS, _NODE_WEIGHTS = 2 * np.sinh(_NODES), 2 * np.cosh(_NODES) * (_NODES[1] - _NODES[0])


def _beta_above(a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    """`betaincc`, which is four times as slow as `betainc`, and so is kept for where 1 − x loses x."""
    result, is_tiny = betainc(b, a, 1 - x), x < 1e-6
    result[is_tiny] = betaincc(*(np.broadcast_to(part, x.shape)[is_tiny] for part in (a, b, x)))
    return result


def _sum_by_row(
    function: Callable[..., NDArray],
    weights: NDArray,
    alpha: NDArray,
    beta: NDArray,
    x: NDArray,
    least: float,
) -> NDArray:
    """Σ_j weights_ij function(α_ij, β_ij, x_i), over the weights above `least`."""
    row, column = np.nonzero(weights > least)
    return np.bincount(
        row, weights[row, column] * function(alpha[row, column], beta[row, column], x[row]), len(x)
    )


def beta_mixture_moments(weights: NDArray, alpha: NDArray, beta: NDArray) -> tuple[NDArray, NDArray]:
    means = alpha / (alpha + beta)
    mean = (weights * means).sum(axis=-1)
    return mean, (weights * (means * (1 - means) / (alpha + beta + 1) + (means - mean[..., None]) ** 2)).sum(
        axis=-1
    )


def beta_mixture_above(
    weights: NDArray, alpha: NDArray, beta: NDArray, threshold: NDArray | float
) -> NDArray:
    """P(rate > threshold) for each row's mixture of Betas."""
    return np.minimum(_sum_by_row(_beta_above, weights, alpha, beta, np.full(len(weights), threshold), 0), 1)


def beta_mixture_quantile(weights: NDArray, alpha: NDArray, beta: NDArray, level: float) -> NDArray:
    """A quantile of each row's mixture of Betas."""
    mean, variance = beta_mixture_moments(weights, alpha, beta)
    # Cantelli's inequality brackets the quantile.
    reach = np.sqrt(variance) * np.sqrt([[(1 - level) / level], [level / (1 - level)]]) * [[-1.01], [1.01]]
    low, high = logit(np.clip(mean + reach, _SMALLEST, _LARGEST))
    least = 1e-9 * min(level, 1 - level)

    def excess(point: NDArray, row: NDArray) -> NDArray:
        return _sum_by_row(betainc, weights[row], alpha[row], beta[row], expit(point), least) - level

    tolerances = {"fatol": 1e-6 * min(level, 1 - level), "xatol": 1e-12}
    root = find_root(excess, (low, high), args=(np.arange(len(mean)),), tolerances=tolerances)
    # A quantile that the bracket misses is nearer to 0 or 1 than a double can say.
    return np.where(root.success, expit(root.x), root.f_bracket[0] < 0)


def _beta_less_than(a: NDArray, b: NDArray, c: NDArray, d: NDArray) -> NDArray:
    """P(X < Y) for X ~ Beta(a, b) and Y ~ Beta(c, d), accurate when it is at most about a half.

    It integrates the narrower density times the other's tail, on the logit scale, around the place
    where the two densities overlap most.
    """
    # Work where doubles are dense: X < Y is 1 − Y < 1 − X.
    a, b, c, d = np.where(a + c > b + d, [d, c, b, a], [a, b, c, d])[..., None]
    width = np.sqrt(1 / (a + c) + 1 / (b + d))
    x = np.clip(expit(np.log((a + c) / (b + d)) + width * _OFFSETS), _SMALLEST, _LARGEST)
    is_first = (1 / a + 1 / b < 1 / c + 1 / d)[:, 0]
    integrand = np.empty_like(x)
    for rows, narrow, wide, tail in (
        (is_first, (a, b), (c, d), _beta_above),
        (~is_first, (c, d), (a, b), betainc),
    ):
        density = stats.beta.pdf(x[rows], narrow[0][rows], narrow[1][rows])
        integrand[rows] = density * tail(wide[0][rows], wide[1][rows], x[rows])
    return (integrand * x * (1 - x) * width) @ _NODE_WEIGHTS


def beta_binomial_tails(h: NDArray, n: NDArray, alpha: NDArray, beta: NDArray, pmf: NDArray) -> NDArray:
    """P(H < h) and P(H > h), stacked, given P(H = h). The cost does not grow with n.

    H > h exactly when the (h + 1)-th smallest of n uniform numbers, a Beta variable, is below the rate.
    """
    h, n, alpha, beta = np.broadcast_arrays(h, n, alpha, beta)
    # Beyond this size a Beta is a point to these counts, and too narrow to integrate in doubles.
    shrink = np.minimum(1, np.minimum(1e8 * (n + 1), 1e15) / (alpha + beta))
    alpha, beta = alpha * shrink, beta * shrink
    is_upper = (h + 0.5) * beta > (n - h + 0.5) * alpha

    small = np.zeros(h.shape)
    upper, lower = is_upper & (h < n), ~is_upper & (h > 0)
    small[upper] = _beta_less_than(h[upper] + 1.0, (n - h)[upper], alpha[upper], beta[upper])
    small[lower] = _beta_less_than(alpha[lower], beta[lower], h[lower], (n - h)[lower] + 1.0)
    large = np.where(np.where(is_upper, h > 0, h < n), np.maximum(1 - small - pmf, 0), 0)
    return np.where(is_upper, [large, small], [small, large])
