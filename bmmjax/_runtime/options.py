"""Checks of single options, with errors that name the option and what it may be."""

import numbers
from typing import Any

import numpy as np


def whole_number(value: Any, name: str, largest: float = np.inf, smallest: int = 1) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not smallest <= int(value) <= largest
    ):
        allowed = f"of at least {smallest}" if largest == np.inf else f"from {smallest} to {largest:,}"
        raise ValueError(f"{name} is {value!r}, but must be a whole number {allowed}.")
    return int(value)


def proportion(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} is {value!r}, but must lie strictly between 0 and 1.")
    return float(value)


def positive(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} is {value!r}, but must be a positive number.")
    return float(value)


def choice(value: Any, name: str, allowed: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, allowed))}.")
    return value


def make_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return whole_number(random_state, "random_state", smallest=0)
