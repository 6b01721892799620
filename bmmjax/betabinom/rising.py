"""The special functions of the fitter, from one shifted Stirling series.

A beta-binomial is a binomial times three corrections, exp(F(α, h) + F(β, n − h) − F(α + β, n)), with

    F(x, m) = lnΓ(x + m) − lnΓ(x) − m ln x = Σ_{j<m} ln(1 + j/x).

F vanishes at the binomial limit, and its derivatives keep their relative accuracy there. This form
costs a fraction of `log_pmf`, but its absolute error grows like 1e-15 m.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bmmjax._numerics.special import SHIFT, log, log_remainder, shift_product, stirling_series


class Rising(NamedTuple):
    """F(x, m) and its first two derivatives in 1/x, made dimensionless."""

    value: Array
    first: Array  # Σ j / (x + j)
    second: Array  # Σ (j / (x + j))²


class Base(NamedTuple):
    """The part of the work that depends on x alone."""

    is_small: Array
    small: Array  # x where it is shifted, and a harmless 1 elsewhere
    shifted: Array
    inverse: Array
    fraction: Array  # x / shifted
    log_growth: Array  # ln(shifted / x)
    inverse_product: Array
    reciprocal_sums: tuple[Array, Array]
    stirling: tuple[Array, ...]


def _shift_terms(x: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """The product of x + j over the shift, its inverse, and the sums of 1/(x + j) and of its square."""
    product, slope, curvature = shift_product(x)
    inverse = 1 / product
    total = slope * inverse
    return product, inverse, (total, total * total - curvature * inverse)


def prepare(x: Array) -> Base:
    is_small = x < SHIFT
    small, shifted = jnp.where(is_small, x, 1), jnp.where(is_small, x + SHIFT, x)
    inverse, fraction = 1 / shifted, x / shifted
    stirling = tuple(stirling_series(inverse, order) for order in range(3))
    return Base(
        is_small, small, shifted, inverse, fraction, -log(fraction), *_shift_terms(small)[1:], stirling
    )


def _asymptotic(base: Base, m: Array) -> Rising:
    """`Rising` at the shifted x."""
    x, top = base.shifted, base.shifted + m
    inverse, v = 1 / top, m / (x + top)
    remainder = log_remainder(top * base.inverse, v)
    kept, added = x * inverse, m * inverse
    slope = kept * stirling_series(inverse, 1) - base.stirling[1]
    curvature = base.stirling[2] - kept * kept * stirling_series(inverse, 2)
    return Rising(
        (top - 0.5) * (2 * v + remainder) - m + (stirling_series(inverse, 0) - base.stirling[0]),
        m * v - x * remainder - 0.5 * added - slope,
        (m * v - 0.5 * added) * added - 2 * (x * remainder + slope) + curvature,
    )


def rising(base: Base, m: Array) -> Rising:
    """F(x, m) and its derivatives, for the x of `base`. m need not be whole."""
    high = _asymptotic(base, m)
    product, _, sums = _shift_terms(jnp.where(base.is_small, base.small + m, 1))
    first_shift = base.small * (base.reciprocal_sums[0] - sums[0])
    second_shift = base.small**2 * (base.reciprocal_sums[1] - sums[1])
    q, rest = base.fraction, 1 - base.fraction

    value = high.value + jnp.where(
        base.is_small, m * base.log_growth - log(product * base.inverse_product), 0
    )
    first = m * rest + q * high.first - jnp.where(base.is_small, first_shift, 0)
    second = (m * rest + 2 * q * high.first) * rest + q * q * high.second
    second += jnp.where(base.is_small, second_shift - 2 * first_shift, 0)
    # Near a bound the derivatives are divided by tiny numbers, so an empty sum must be exactly 0.
    return Rising(value, jnp.where(m > 0, first, 0), jnp.where(m > 0, second, 0))
