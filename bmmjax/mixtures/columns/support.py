"""Reading from a column's values how it was rounded, and whether it has a floor, a ceiling or a spike."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bmmjax.mixtures.columns.warps import Support

_FEW_VALUES, _MOST_DECIMALS = 10, 6
_NATURAL_CEILINGS = 1, 100  # of proportions and percentages


def _is_shared(counts: NDArray) -> NDArray:
    """Whether each distinct value is far more common than those around it."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 3), 7)[:, [0, 1, 2, 4, 5, 6]].max(axis=1)
    around[[0, -1]] = counts[[1, -2]]
    return (counts > 1.5 * around + 3 * np.sqrt(around)) & (counts >= 0.01 * counts.sum())


def _is_censored(distances: NDArray) -> bool:
    """Whether the other values come as close to a shared end as they would if it hid a normal tail."""
    share, levels = np.mean(distances == 0), np.array([0, 0.1, 0.25, 0.75])
    quantiles = np.append(0, np.quantile(distances[distances > 0], levels[1:]))
    near, _, middle = np.diff(quantiles) / np.diff(ndtri(share + (1 - share) * levels))
    return bool(near <= 1.5 * middle)


def _decimal_step(values: NDArray) -> float:
    """The spacing of the coarsest decimal grid that holds the values, even as single-precision numbers."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        whole = np.round(scaled)
        if (
            np.abs(whole).max() < 2**53
            and (np.abs(scaled - whole) <= np.minimum(2e-7 * np.abs(whole), 0.01)).all()
        ):
            return float(np.gcd.reduce(np.diff(whole).astype(np.int64)) / 10**decimals)
    return 0.0


def _bounds(values: NDArray, limits: list[float], step: float) -> NDArray:
    """A column without negative values gets none, and proportions and percentages keep their range."""
    least, greatest = values[[0, -1]]
    reach = 3 * (greatest - least)
    low, high = least - reach, greatest + reach
    if least >= 0:
        low = max(low, min(least, step or least / 2))
        high = next((top for top in _NATURAL_CEILINGS if 0.9 * top <= greatest <= top), high)
    low, high = least if least in limits else low, greatest if greatest in limits else high
    steps = np.trunc((np.array([low, high]) - least) / (step or 1) * (1 + 1e-9))
    return least + step * steps if step else np.array([low, high])


def support_of(column: NDArray, is_ordinal: bool = False) -> Support:
    """Of a column that has at least two distinct values, and NaN for what is missing."""
    x = column[~np.isnan(column)]
    values, counts = np.unique(x, return_counts=True)
    gaps, is_few = np.diff(values), is_ordinal or (len(values) <= _FEW_VALUES and counts.mean() >= 3)
    # Normal scores would close a real gap between two runs of values.
    is_ordinal = is_ordinal or (is_few and not (gaps[1:-1] > 4 * np.maximum(gaps[:-2], gaps[2:])).any())
    is_shared = _is_shared(counts) & (not is_few) & (len(values) > 3)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)).repeat(
        np.where(is_shared, 1, counts)
    )
    is_rounded = is_few or len(nearest) > 1.1 * len(values)
    width = float(gaps.min() if is_ordinal else np.median(nearest)) * is_rounded
    limits = [values[end] for end in (0, -1) if is_shared[end] and _is_censored(np.abs(x - values[end]))]
    # In the middle of a coarse column, a popular value is the mode of a group, or the heaping of readings.
    is_inner_spike = ((values == 0) | (counts >= 0.25 * len(x))) & (len(values) > 3 * _FEW_VALUES)
    is_special = np.isin(values, values[[0, -1]]) | is_inner_spike
    is_spike = is_shared & is_special & ~np.isin(values, limits) & (counts >= 0.03 * len(x))
    spike = values[np.argmax(counts * is_spike)] if is_spike.any() else np.nan
    shared_width = width or max(gaps.min() / 10, 3e-7 * np.nanmax(np.abs([*limits, spike, 0])))
    step, choices = _decimal_step(values), values if is_ordinal else np.empty(0)
    return Support(width, np.array(limits), spike, shared_width, step, _bounds(values, limits, step), choices)
