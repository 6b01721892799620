"""The hand-derived terms under every value, gradient and Hessian of a beta-binomial.

Rennie's G / H (equations 1, 4, 8 and 9) is three ratios Γ(x + m) / Γ(x), at (α, h), (β, n − h) and
(α + β, n). His equations 13 to 16 differentiate them, which gives the differences ψ(x + m) − ψ(x).

Typed as they stand, those differences are rounding noise near the binomial limit. `digamma_terms` therefore
leaves out their leading logarithms, and its two users add them on paper: `log_pmf` gathers those of all
three ratios, which is exact at any n, and `rising` takes one ratio at a time, which is what fits can afford.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bmmjax._numerics.special import SHIFT, GammaRemainders, gamma_remainders, log, log_remainder


class Shape(NamedTuple):
    """The part of the work that depends on x alone. y is x, shifted up if Stirling's series needs it."""

    x: Array
    shift: Array  # y − x
    log_growth: Array  # ln(y / x)
    remainders: GammaRemainders


class DigammaTerms(NamedTuple):
    """With L = ln(1 + m/y). All three are dimensionless."""

    log_gamma: Array  # lnΓ(x + m) − lnΓ(x), less (x + m − ½) L + m ln y − m
    digamma: Array  # x times ψ(x + m) − ψ(x) − L
    trigamma: Array  # x² times ψ′(x) − ψ′(x + m) − m / y(y + m), less twice `digamma`


class Rising(NamedTuple):
    """F(x, m) = lnΓ(x + m) − lnΓ(x) − m ln x = Σ_{j<m} ln(1 + j/x), and two derivatives in 1/x."""

    value: Array
    first: Array  # Σ j / (x + j)
    second: Array  # Σ (j / (x + j))²


def prepare_shape(x: Array) -> Shape:
    shift = jnp.where(x < SHIFT, SHIFT, 0).astype(x.dtype)
    return Shape(x, shift, log(1 + shift / x), gamma_remainders(x, shift))


def digamma_terms(shape: Shape, m: Array) -> DigammaTerms:
    """The differences of equations 13 to 16, and those of lnΓ and ψ′. m need not be whole."""
    x, low, high = shape.x, shape.remainders, gamma_remainders(shape.x + m, shape.shift)
    kept, added = (x + shape.shift) * high.inverse, m * high.inverse
    shifted_share = shape.shift * low.inverse
    slope = kept * high.slope - low.slope
    curvature = low.curvature - kept * kept * high.curvature
    skipped = x * (low.reciprocals - high.reciprocals)
    skipped_squares = x * x * (low.squared_reciprocals - high.squared_reciprocals)
    share = x * low.inverse
    stirling = share * (0.5 * added + slope)
    trigamma = share * share * (curvature - 0.5 * added * added - 2 * slope) - 2 * shifted_share * stirling
    return DigammaTerms(high.value - low.value, stirling + skipped, trigamma + skipped_squares - 2 * skipped)


def rising(shape: Shape, m: Array) -> Rising:
    """A beta-binomial is a binomial times exp(F(α, h) + F(β, n − h) − F(α + β, n)).

    F vanishes at the binomial limit, and its derivatives keep their relative accuracy there. Its absolute
    error grows like 1e-15 m.
    """
    ratio, y, inverse = digamma_terms(shape, m), shape.x + shape.shift, shape.remainders.inverse
    v = m / (2 * y + m)
    remainder = log_remainder((y + m) * inverse, v)  # L − 2v
    share, shifted_share = shape.x * inverse, shape.shift * inverse
    leading_first = m * v - y * remainder
    leading_second = m * v * m * (1 / (shape.x + m + shape.shift)) - 2 * y * remainder
    value = (shape.x + m - 0.5) * (2 * v + remainder) - m + m * shape.log_growth + ratio.log_gamma
    first = m * shifted_share + share * leading_first - ratio.digamma
    second = (m * shifted_share + 2 * share * leading_first) * shifted_share + share * share * leading_second
    # Near a bound the derivatives are divided by tiny numbers, so an empty sum must be exactly 0.
    return Rising(value, jnp.where(m > 0, first, 0), jnp.where(m > 0, second + ratio.trigamma, 0))
