"""Remainders of the logarithm, log-gamma and digamma functions.

Each function returns what is left once the leading terms are taken out. Callers combine the
leading terms on paper, so that large numbers never cancel at run time.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

SHIFT = 8
"""Stirling's series holds to double precision from here; smaller arguments are shifted up by it."""

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_NEAR_ONE = 3 - 2 * math.sqrt(2)  # (r - 1) / (r + 1) at r = sqrt(2)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, lowest order first. Single precision needs only half of the terms."""
    if x.dtype != jnp.float64:
        coefficients = coefficients[: len(coefficients) // 2]
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _split_exponent(x: Array) -> tuple[Array, Array]:
    """Write a positive x as mantissa * 2**exponent, with the mantissa within a factor sqrt(2) of 1."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x) * math.sqrt(2), f"int{info.bits}")
    exponent = (bits >> info.nmant) - (info.maxexp - 1)
    scale = lax.bitcast_convert_type((info.maxexp - 1 - exponent) << info.nmant, x.dtype)
    return x * scale, exponent.astype(x.dtype)


def _atanh_remainder(v: Array) -> Array:
    """2 atanh(v) - 2v, for |v| up to `_NEAR_ONE`."""
    square = v * v
    return v * square * _polynomial([2 / (2 * j + 3) for j in range(10)], square)


def log(x: Array) -> Array:
    """The logarithm of a positive, finite x, in a form that XLA vectorises on a CPU."""
    mantissa, exponent = _split_exponent(x)
    v = (mantissa - 1) / (mantissa + 1)
    return exponent * math.log(2) + (2 * v + _atanh_remainder(v))


def log_remainder(ratio: Array, v: Array) -> Array:
    """ln(ratio) - 2v, where the caller supplies v = (ratio - 1) / (ratio + 1) without cancellation."""
    mantissa, exponent = _split_exponent(ratio)
    near_one = jnp.abs(v) <= _NEAR_ONE
    reduced = jnp.where(near_one, v, (mantissa - 1) / (mantissa + 1))
    return jnp.where(near_one, 0, exponent * math.log(2) + 2 * (reduced - v)) + _atanh_remainder(reduced)


def stirling_series(inverse: Array, order: int) -> Array:
    """x**order times the derivative of that order of Stirling's remainder, at x = 1 / inverse >= SHIFT."""
    coefficients = [
        bernoulli / (2 * j * (2 * j - 1)) * math.prod(1 - 2 * j - i for i in range(order))
        for j, bernoulli in enumerate(_BERNOULLI, start=1)
    ]
    return inverse * _polynomial(coefficients, inverse * inverse)


def shift_product(x: Array) -> tuple[Array, Array, Array]:
    """P(x) = x (x + 1) ... (x + SHIFT - 1), and its first two derivatives."""
    # Pairing x + j with x + 7 - j leaves a quartic in q.
    q, slope = x * (x + 7), 2 * x + 7
    first = ((4 * q + 84) * q + 504) * q + 720
    second = (12 * q + 168) * q + 504
    return (((q + 28) * q + 252) * q + 720) * q, first * slope, second * slope * slope + 2 * first


def gamma_remainders(x: Array) -> tuple[Array, Array]:
    """δ(x) = lnΓ(x) − (x − ½) ln x + x − ½ ln 2π, and u(x) = x δ′(x) = x (ψ(x) − ln x) + ½."""
    is_small = x < SHIFT
    small = jnp.where(is_small, x, 1)
    shifted = jnp.where(is_small, x + SHIFT, x)
    delta, u = stirling_series(1 / shifted, 0), stirling_series(1 / shifted, 1)

    top = small + SHIFT
    product, slope, _ = shift_product(small)
    growth = log(top / small)
    delta_below = (small + 0.5) * growth + log(top ** (SHIFT - 1) * small / product) - SHIFT + delta
    u_below = small * (growth - slope / product + (u - 0.5) / top) + 0.5
    return jnp.where(is_small, delta_below, delta), jnp.where(is_small, u_below, u)
