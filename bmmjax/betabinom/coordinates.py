"""The coordinates in which mixtures are fitted.

A mixture of K components is 3K − 1 proportions: K means, K overdispersions, and K − 1 sticks that
break off the weights. Each proportion p is fitted as the padded logit ln((p + a) / (1 − p + b)).
That is a logit in the middle of the range, but p = 0 and p = 1 lie at a finite distance, so Newton's
method reaches a boundary optimum in a few steps instead of creeping toward infinity.

The first axis of every array runs over coordinates or components, and the last over problems.
`decode` takes NumPy or JAX arrays.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.count_pairs import Summary

# Proportions stop this fraction of a pad short of 0 and 1, which keeps every parameter finite.
FLOOR = 1e-11
# The fitter's derivatives lose their accuracy as α + β goes to 0, so that side stops sooner.
_DISPERSION_CEILING_GAP = 1e-7


class Pads(NamedTuple):
    """a and b of each padded logit: the distances from 0 and 1 below which the data see little."""

    low: Any
    high: Any


class Proportions(NamedTuple):
    """Proportions, their complements at full precision, and two derivatives in the coordinate."""

    value: Any
    complement: Any
    slope: Any
    bend: Any  # the second derivative over the first


class Mixtures(NamedTuple):
    """Mixtures in the user's terms, each array of shape (K, problems)."""

    weights: NDArray
    mean: NDArray
    overdispersion: NDArray


def component_count(point: Any) -> int:
    return (len(point) + 1) // 3


def make_pads(n_components: int, summary: Summary) -> Pads:
    observations, _, mean, depth = summary
    stick = 0.1 / np.maximum(observations, 1)
    low = [0.1 * np.minimum(mean, 1 / depth), 0.3 / depth, stick]
    high = [0.1 * np.minimum(1 - mean, 1 / depth), np.full_like(depth, 0.1), stick]
    return Pads(*(np.repeat(side, n_components, axis=0)[:-1] for side in (low, high)))


def box(pads: Pads) -> tuple[Any, Any]:
    """The coordinates of the proportions 0 and 1."""
    xp = pads.low.__array_namespace__()
    return xp.log(pads.low / (1 + pads.high)), xp.log((1 + pads.low) / pads.high)


def decode(point: Any, pads: Pads, limits: tuple[Any, Any]) -> Proportions:
    """The proportions at `point`, given `limits = box(pads)`."""
    xp = point.__array_namespace__()
    odds = xp.exp(point)
    falling = 1 / (1 + odds)
    rising = odds * falling
    is_dispersion = np.arange(len(point))[:, None] // component_count(point) == 1
    gap = np.where(is_dispersion, _DISPERSION_CEILING_GAP, FLOOR)
    value = pads.low * (xp.expm1(xp.maximum(point - limits[0], 0)) * falling + FLOOR)
    complement = pads.high * (xp.expm1(xp.maximum(limits[1] - point, 0)) * rising + gap)
    total = value + complement
    slope = (1 + pads.low + pads.high) * rising * falling / total
    return Proportions(value / total, complement / total, slope, falling - rising)


def encode(mixtures: Mixtures, pads: Pads) -> NDArray:
    """The coordinates of `mixtures`."""
    remaining = np.cumsum(mixtures.weights[::-1], axis=0)[::-1][:-1]
    sticks = np.divide(mixtures.weights[:-1], remaining, out=np.ones_like(remaining), where=remaining > 0)
    proportion = np.clip(np.concatenate([mixtures.mean, mixtures.overdispersion, sticks]), 0, 1)
    return np.log((proportion + pads.low) / (1 - proportion + pads.high))


def widen(mixtures: Mixtures, n_components: int) -> Mixtures:
    """Add empty components, so that a smaller mixture runs in a program compiled for `n_components`."""
    index = np.minimum(np.arange(n_components), len(mixtures.weights) - 1)
    weights, mean, overdispersion = (part[index] for part in mixtures)
    weights[len(mixtures.weights) :] = 0
    return Mixtures(weights, mean, overdispersion)


def model_box(
    limits: tuple[NDArray, NDArray], sizes: NDArray, overdispersed: NDArray
) -> tuple[NDArray, NDArray]:
    """`limits`, closed on the coordinates that a problem does not have."""
    lower, upper = limits
    kind, component = np.divmod(np.arange(len(lower))[:, None], component_count(lower))
    absent = (component + (kind == 2) >= sizes) | ((kind == 1) & ~overdispersed)
    return lower, np.where(absent, lower, upper)


def break_sticks(proportions: Proportions, sizes: Any) -> Any:
    """The weights. A problem uses only its first `sizes` components, and the rest weigh exactly 0."""
    xp = proportions.value.__array_namespace__()
    n_components = component_count(proportions.value)
    left, weights = xp.ones_like(proportions.value[0]), []
    for k, row in enumerate(range(2 * n_components, 3 * n_components - 1)):
        weights.append(left * xp.where(k + 1 < sizes, proportions.value[row], 1))
        left = left * xp.where(k + 1 < sizes, proportions.complement[row], 0)
    return xp.stack([*weights, left])
