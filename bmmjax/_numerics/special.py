"""Remainders of the logarithm, log-gamma and digamma functions.

Each function returns what is left once the leading terms are taken out. Callers combine the
leading terms on paper, so that large numbers never cancel at run time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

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


def _stirling_series(inverse: Array, order: int) -> Array:
    """x**order times the derivative of that order of Stirling's remainder, at x = 1 / inverse >= SHIFT."""
    coefficients = [
        bernoulli / (2 * j * (2 * j - 1)) * math.prod(1 - 2 * j - i for i in range(order))
        for j, bernoulli in enumerate(_BERNOULLI, start=1)
    ]
    return inverse * _polynomial(coefficients, inverse * inverse)


class GammaRemainders(NamedTuple):
    """lnΓ(x) and its derivatives, by Stirling's series δ at y = x + shift.

    lnΓ(x) = (x − ½) ln y − y + ½ ln 2π + value
    ψ(x)   = ln y + (slope − ½) / y − reciprocals
    ψ′(x)  = 1 / y + (curvature + ½) / y² + squared_reciprocals
    """

    inverse: Array  # 1 / y
    value: Array
    slope: Array  # y δ′(y)
    curvature: Array  # y² δ″(y)
    reciprocals: Array  # Σ 1 / (x + j) over the shift
    squared_reciprocals: Array


def gamma_remainders(x: Array, shift: Array) -> GammaRemainders:
    """`shift` is `SHIFT`, or 0 where x is at least that."""
    inverse = 1 / (x + shift)
    # The product of (x + j) / y over the shift. Pairing j with 7 − j leaves a quartic in q.
    unit, q = inverse * inverse, (x * inverse) * ((x + 7) * inverse)
    outer, inner = q * (q + 12 * unit), (q + 6 * unit) * (q + 10 * unit)
    d_outer, d_inner, d_q = 2 * q + 12 * unit, 2 * q + 16 * unit, (2 * x + 7) * unit
    first, half_second = d_outer * inner + outer * d_inner, outer + inner + d_outer * d_inner
    product = jnp.where(shift > 0, outer * inner, 1)
    scale = jnp.where(shift > 0, 1 / product, 0)
    reciprocals = first * d_q * scale
    squares = reciprocals * reciprocals - 2 * (half_second * d_q * d_q + first * unit) * scale
    value, slope, curvature = (_stirling_series(inverse, order) for order in range(3))
    return GammaRemainders(inverse, value - log(product), slope, curvature, reciprocals, squares)
