"""Comparing rows: their ranks, which of them to flag, and whether their numbers of trials matter."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_SIMULATED_RATES = 10_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 400, 4000
_CLEAR_TREND = 3.29  # standard errors, for a p-value of 0.001
_NOTABLE_TREND = 0.1  # of the standard deviation of the rates


def _weight_above(values: NDArray, frequency: NDArray, points: NDArray) -> NDArray:
    order = np.argsort(values)
    below = np.append(0, np.cumsum(frequency[order]))
    return below[-1] - below[np.searchsorted(values[order], points, side="right")]


def ranks(
    simulate: Callable[[int], NDArray], rates: NDArray, frequency: NDArray, level: float
) -> dict[str, NDArray]:
    """`rank`, where the highest estimate is 1, and the ends of an interval for the rank of the true rate.

    `rates` has each row's estimate, low and high, and `simulate` gives joint draws of all rows' rates.
    """
    estimate, low, high = rates.T
    draws = simulate(int(np.clip(_SIMULATED_RATES // len(rates), 1, _MOST_DRAWS)))
    if draws.shape[1] >= _FEWEST_DRAWS and (frequency == 1).all():
        drawn_ranks = np.empty(draws.shape, np.int32)
        np.put_along_axis(drawn_ranks, np.argsort(-draws, axis=0), np.arange(1, len(draws) + 1)[:, None], 0)
        ends = np.quantile(drawn_ranks, [(1 - level) / 2, (1 + level) / 2], axis=1, method="inverted_cdf")
    else:  # among many rows, a rate all but decides its rank
        pooled = draws.ravel(), frequency.repeat(draws.shape[1]) / draws.shape[1]
        ends = np.minimum(1 + _weight_above(*pooled, np.array([high, low])), max(frequency.sum(), 1))
    found = [1 + _weight_above(estimate, frequency, estimate), *ends]
    return {
        name: np.rint(x).astype(np.int64)
        for name, x in zip(("rank", "rank_low", "rank_high"), found, strict=True)
    }


def q_values(probability: NDArray, frequency: NDArray) -> NDArray:
    """The expected share of false flags, if a row and all rows that are at least as probable are flagged."""
    doubt, position = np.unique(1 - probability, return_inverse=True)
    weight = np.bincount(position, frequency) + 1e-100
    return (np.cumsum(weight * doubt) / np.cumsum(weight))[position]


def trend_with_trials(counts: NDArray, mean: NDArray, variance: NDArray, design: NDArray) -> float:
    """The slope of the logit of the rate in ln n that a model leaves unexplained, or 0 if it is negligible.

    It is a score test. `counts` has the rows' successes, trials and frequencies, and the model gives each
    row's rate a `mean` and a `variance`. What the columns of `design` can explain does not count.
    """
    h, n, frequency = counts
    binomial = np.maximum(mean * (1 - mean), 1e-12)
    precision = 1 / (variance + np.maximum(binomial - variance, 0) / n + 1e-300)
    root, size = np.sqrt(frequency * precision) * binomial, np.log(n)
    size -= design @ np.linalg.lstsq(design * root[:, None], size * root)[0]
    if (deviation := np.sqrt(np.cov(size, aweights=frequency, ddof=0))) < 1e-6:
        return 0.0
    scores, information = precision * binomial * size * (h / n - mean), ((root * size) ** 2).sum()
    total, rate_deviation = frequency @ scores, np.sqrt(np.average(variance / binomial**2, weights=frequency))
    is_clear = abs(total) > _CLEAR_TREND * np.sqrt(max(information, frequency @ scores**2))
    is_notable = abs(total) / information * deviation > _NOTABLE_TREND * rate_deviation
    return float(total / information) if is_clear and is_notable else 0.0


def warn_of_trend(slope: float, formula: str = "1", dispersion: str = "1", where: str = "") -> None:
    if slope:
        mean, dispersion = (
            "log(n)" if text.strip("~ ") == "1" else f"{text} + log(n)" for text in (formula, dispersion)
        )
        direction, toward = ("higher", "high") if slope > 0 else ("lower", "low")
        warnings.warn(
            f"Rows with more trials have {direction} rates{where}: each doubling changes the odds by "
            f"{np.expm1(slope * np.log(2)):+.1%}. The model does not know this, so it shrinks rows with few "
            f"trials toward too {toward} a rate. Allow for it with "
            f"BetaBinomialRegression({mean!r}, dispersion={dispersion!r}, n_components=2), or with "
            f"`bmmjax fit --formula {mean!r} --dispersion {dispersion!r} -k 2`.",
            stacklevel=5,
        )
