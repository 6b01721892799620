"""The beta-binomial log-pmf (Rennie's equation 4) and its gradient, in a form in which nothing cancels.

With k = n − h, s = α + β, A = α + h, B = β + k, N = s + n and Δ = (hβ − kα) / N:

    log p   = Q(n) − Q(h) − Q(k) + R(α, h) + R(β, k) − R(s, n)
              − D(h, nA/N) − D(k, nB/N) − D(α, sA/N) − D(β, sB/N)
    ∂/∂α    = ln(sA / Nα) + T(α, h) / α − T(s, n) / s,  and likewise for β

    D(x, E) = x ln(x/E) − (x − E)
    Q(m)    = ln m! − m ln m + m
    R(x, m) = lnΓ(x + m) − lnΓ(x) − (x + m) ln(x + m) + x ln x + m
    T(x, m) = x (ψ(x + m) − ψ(x) − ln(1 + m/x))

So the gradient is Rennie's ψ(s) − ψ(α) − ψ(N) + ψ(A), with the logarithms inside the four digammas gathered
into one. R and T are small, and come from `digamma_terms`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from bmmjax._numerics.compensated import cross_difference, subtract, widen
from bmmjax._numerics.shapes import map_blocks
from bmmjax._numerics.special import log, log_remainder
from bmmjax.betabinom.digamma import digamma_terms, prepare_shape

_BLOCK = 4096


class LogPmf(NamedTuple):
    """A log-pmf and its partial derivatives."""

    value: Array
    d_alpha: Array
    d_beta: Array


def _deviance(x: Array, expected: Array, gap: Array) -> tuple[Array, Array]:
    """D(x, E) and ln(x / E), given gap = x − E."""
    v = gap / (x + expected)
    remainder = log_remainder(jnp.where(x > 0, x, expected) / expected, v)
    return gap * v + x * remainder, 2 * v + remainder


def _factorial_remainder(count: Array) -> Array:
    """Q(m)."""
    x, shift, log_growth, remainders = prepare_shape(jnp.where(count > 0, count, 1))
    stirling = remainders.value + (x - 0.5) * log_growth - shift
    return jnp.where(count > 0, 0.5 * log(2 * math.pi * x) + stirling, 0)


def _rising_remainders(x: Array, m: Array) -> tuple[Array, Array]:
    """R(x, m), and its derivative T(x, m) / x. The logarithms here undo the shift of a small x."""
    shape, top = prepare_shape(x), x + m
    ratio, v = digamma_terms(shape, m), shape.shift / (2 * top + shape.shift)
    top_growth = 2 * v + log_remainder(1 + shape.shift / top, v)
    value = ratio.log_gamma + top * top_growth - x * shape.log_growth
    value -= 0.5 * log((top + shape.shift) * shape.remainders.inverse)
    return jnp.where(m > 0, value, 0), jnp.where(m > 0, ratio.digamma / x + top_growth - shape.log_growth, 0)


@jax.jit  # a gradient would otherwise trace it six times
def log_pmf_with_gradient(h: Array, n: Array, alpha: Array, beta: Array) -> LogPmf:
    """`log_pmf` and its derivatives, for arrays that `align` has prepared."""
    in_support = (h >= 0) & (h <= n)
    informative = in_support & (n > 0)
    successes = widen(jnp.where(informative, h, 0), alpha.dtype)
    trials = widen(jnp.where(informative, n, 1), alpha.dtype)
    failures = subtract(trials, successes)

    is_infinite = jnp.isinf(alpha) | jnp.isinf(beta)
    never, always = (alpha == 0) | jnp.isinf(beta), (beta == 0) | jnp.isinf(alpha)
    valid = (alpha >= 0) & (beta >= 0) & ~(never & always) & ~jnp.isnan(h + n)
    possible = in_support & ~(never & (h > 0)) & ~(always & (h < n))
    # At a shape of 0 the one-sided derivative is that at a tiny shape.
    alpha, beta = (jnp.where(is_infinite, 1, jnp.where(x == 0, x + 1e-20, x)) for x in (alpha, beta))

    size, total = alpha + beta, trials.value
    top = size + total
    gap = cross_difference(successes, beta, failures, alpha) / top
    rising, total_slope = _rising_remainders(size, total)
    value, gradient = _factorial_remainder(total) - rising, []
    for shape, count, signed_gap in ((alpha, successes.value, gap), (beta, failures.value, -gap)):
        share = (shape + count) / top
        rising, slope = _rising_remainders(shape, count)
        of_count, _ = _deviance(count, total * share, signed_gap)
        of_shape, log_ratio = _deviance(shape, size * share, -signed_gap)
        value += rising - _factorial_remainder(count) - of_count - of_shape
        gradient.append(jnp.where(informative & possible & ~is_infinite, slope - total_slope - log_ratio, 0))

    value = jnp.where(possible, jnp.where(informative & ~never & ~always, value, 0), -jnp.inf)
    return LogPmf(*(jnp.where(valid, part, jnp.nan) for part in (value, gradient[0], gradient[1])))


def align(h: ArrayLike, n: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> list[Array]:
    """Give all four one rank, the counts one shape, and the parameters one shape and float type."""
    dtype = jnp.promote_types(jnp.result_type(h, n, alpha, beta, float), jnp.float32)
    counts = jnp.broadcast_arrays(*(_as_signed(jnp.asarray(count)) for count in (h, n)))
    shapes = jnp.broadcast_arrays(jnp.asarray(alpha, dtype), jnp.asarray(beta, dtype))
    rank = max(counts[0].ndim, shapes[0].ndim)
    return [x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (*counts, *shapes)]


def _as_signed(count: Array) -> Array:
    """Integer counts stay integers: single precision cannot tell 99,999,999 from 100,000,000."""
    return count if jnp.issubdtype(count.dtype, jnp.floating) else count.astype(int)


@jax.custom_jvp
def _log_pmf(h: Array, n: Array, alpha: Array, beta: Array) -> Array:
    return log_pmf_with_gradient(h, n, alpha, beta).value


@_log_pmf.defjvp
def _log_pmf_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, d_alpha, d_beta = log_pmf_with_gradient(*primals)
    return value, d_alpha * tangents[2] + d_beta * tangents[3]


@jax.jit
def log_pmf(h: ArrayLike, n: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> Array:
    """The log-probability of h successes in n trials at a rate drawn from Beta(alpha, beta).

    log p = ln C(n, h) + ln B(α + h, β + n − h) − ln B(α, β)

    The arguments broadcast. The result is accurate for shapes from 1e-8 to 1e15 and n up to 1e9, in
    either precision. It is −inf for h outside [0, n]. A shape of 0 or infinity gives the limit, in which the
    rate is 0 or 1. The result is NaN for a negative shape, or if both are 0 or both are infinite.
    Derivatives are taken in the shapes; the counts are data.

    >>> round(float(log_pmf(5, 10, 1e15, 1e15)), 4)  # the binomial limit
    -1.402

    Reference: J. D. M. Rennie, "A Bayesian 2-Mixture Model" (2005), equation 4.
    """
    return _log_pmf(*align(h, n, alpha, beta))


@jax.jit
def logit_log_pmf(
    h: ArrayLike, n: ArrayLike, logit_mean: ArrayLike, logit_overdispersion: ArrayLike
) -> Array:
    """`log_pmf` in the logits of the mean α / (α + β) and of the overdispersion 1 / (1 + α + β).

    The second logit is −ln(α + β). The value and its gradient are finite at any logits, in either precision.

    >>> round(float(logit_log_pmf(9, 10, 200.0, -300.0)), 1)  # a binomial with one failure, at odds of e^200
    -197.7
    """
    h, n, mean, dispersion = align(h, n, logit_mean, logit_overdispersion)
    mean, dispersion = mean.clip(-1e28, 1e28), dispersion.clip(-1e28, 1e28)
    # Beyond these limits the log-pmf is linear in ln α and ln β, so it is taken at them and then extended.
    tiny, large, huge = np.log(
        [1e-18, 1e26, 1e55] if mean.dtype == jnp.float64 else [1e-8, 1e9, 1e18]
    ).tolist()
    log_rates = jax.nn.log_sigmoid(mean), jax.nn.log_sigmoid(-mean)
    smallest, largest = tiny - jnp.maximum(*log_rates), large - jnp.minimum(*log_rates)
    log_size = jnp.clip(-dispersion, smallest, largest)
    extension = jnp.where((h > 0) & (h < n), jnp.minimum(-dispersion - smallest, 0), 0)
    floor, shapes = tiny + jnp.minimum(log_size + jnp.maximum(*log_rates), 0), []
    for log_rate, count in zip(log_rates, (h, n - h), strict=True):
        log_shape = log_rate + log_size
        extension += jnp.where(count > 0, jnp.minimum(log_shape - floor, 0), 0)
        extension -= (n - count).astype(mean.dtype) * jnp.maximum(log_shape - huge, 0)
        shapes.append(jnp.exp(jnp.clip(log_shape, floor, huge)))
    return _log_pmf(h, n, *shapes) + extension


def log_pmfs(h: NDArray, n: NDArray, alpha: NDArray, beta: NDArray) -> NDArray:
    """`log_pmf` in float64, on NumPy arrays that broadcast, through one compiled shape."""
    arrays = np.array(np.broadcast_arrays(h, n, alpha, beta), float)
    flat = arrays.reshape(4, -1)
    values = map_blocks(lambda rows: log_pmf(*flat[:, rows]), flat.shape[1], _BLOCK) if flat.size else flat[0]
    return values.reshape(arrays.shape[1:])


def log_joint(h: NDArray, n: NDArray, weights: NDArray, alpha: NDArray, beta: NDArray) -> NDArray:
    """ln w_k + ln p_k(h | n), with one row per observation and one column per component."""
    with np.errstate(divide="ignore"):
        return np.log(weights) + log_pmfs(h[:, None], n[:, None], alpha, beta)
