"""Array helpers for compiled code."""

import functools
from collections.abc import Callable

from jax import Array


def fold(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    """Reduce a short leading axis slice by slice.

    XLA on a CPU vectorises this along the remaining axes, which it does not do for a reduction.
    """
    return functools.reduce(combine, list(x))
