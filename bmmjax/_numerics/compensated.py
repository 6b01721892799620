"""Arithmetic that keeps the bits which ordinary floating point rounds away."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


class Wide(NamedTuple):
    """A number held as the unevaluated sum of its rounded value and the rounding error."""

    value: Array
    error: Array


def widen(count: Array, dtype: DTypeLike) -> Wide:
    """Cast without losing the low digits of a large count."""
    value = count.astype(dtype)
    return Wide(value, (count - value.astype(count.dtype)).astype(dtype))


def two_sum(a: Array, b: Array) -> Wide:
    """a + b, exactly (Knuth)."""
    total = a + b
    b_part = total - a
    return Wide(total, (a - (total - b_part)) + (b - b_part))


def subtract(a: Wide, b: Wide) -> Wide:
    """a - b for whole numbers, exactly."""
    leading = two_sum(a.value, -b.value)
    return two_sum(leading.value, leading.error + (a.error - b.error))


def _halves(x: Array) -> tuple[Array, Array]:
    """Two parts with half the digits each, so that products of parts are exact."""
    info = jnp.finfo(x.dtype)
    high = lax.reduce_precision(lax.stop_gradient(x), info.nexp, (info.nmant - 1) // 2)
    return high, x - high


def cross_difference(a: Wide, x: Array, b: Wide, y: Array) -> Array:
    """a x - b y, accurate even where the two products nearly cancel."""
    (a_high, a_low), (x_high, x_low) = _halves(a.value), _halves(x)
    (b_high, b_low), (y_high, y_low) = _halves(-b.value), _halves(y)
    rest = (a_low * x_low + b_low * y_low) + (a.error * x - b.error * y)
    total = a_high * x_high
    for product in (b_high * y_high, a_high * x_low, b_high * y_low, a_low * x_high, b_low * y_high):
        total, error = two_sum(total, product)
        rest += error
    return total + rest
