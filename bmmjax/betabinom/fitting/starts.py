"""Starting points for a mixture with one more component than a fitted one. NumPy only.

A guided start carves the new component out of an old one, at a place that the data suggest. Random
starts place every component afresh, since the best K + 1 components need not extend the best K.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, expit, logit, softmax

from bmmjax.betabinom.coordinates import Mixtures
from bmmjax.betabinom.count_pairs import CountPairs, Summary
from bmmjax.betabinom.fitting.landmarks import Landmarks


class AtLandmark(NamedTuple):
    """A new component at one of the `Landmarks`."""

    locate: Callable[[Landmarks, float], NDArray]
    argument: float
    share: float = 0.0  # of the old component; at least one observation
    dispersion: float = 0.0  # its overdispersion, relative to the old one's


class Cut(NamedTuple):
    """A new component of the observations above a quantile, or above the best cut."""

    level: float | None
    dispersion: float = 0.0


Guide = AtLandmark | Cut

# In the order of how often each finds an optimum that those before it miss.
_BETA_BINOMIAL_GUIDES: Sequence[Guide] = (
    AtLandmark(Landmarks.non_zero, 0, share=0.5, dispersion=0.3),
    AtLandmark(Landmarks.surprise, 0, dispersion=0.3),
    AtLandmark(Landmarks.quantile, 0.05, share=0.1),
    AtLandmark(Landmarks.non_zero, 0, share=0.01),
    Cut(None),
    AtLandmark(Landmarks.surprise, 2, share=0.1),
    AtLandmark(Landmarks.below, 2, share=0.1, dispersion=0.3),
    AtLandmark(Landmarks.below, 0, share=0.35),
    Cut(0.997, dispersion=0.3),
    AtLandmark(Landmarks.surprise, 0),
    AtLandmark(Landmarks.huddle, 3, share=0.015),
    AtLandmark(Landmarks.surprise, 1, dispersion=0.3),
    AtLandmark(Landmarks.quantile, 0.7, share=0.5, dispersion=0.3),
    AtLandmark(Landmarks.huddle, 6, share=0.03),
    AtLandmark(Landmarks.surprise, 3, dispersion=0.3),
    AtLandmark(Landmarks.quantile, 0.15),
    AtLandmark(Landmarks.huddle, 12, share=0.05, dispersion=0.01),
    AtLandmark(Landmarks.below, 0, share=0.1, dispersion=4),
    Cut(0.9),
    AtLandmark(Landmarks.quantile, 0.15, share=0.5),
    AtLandmark(Landmarks.quantile, 0),
)
_BINOMIAL_GUIDES: Sequence[Guide] = (
    Cut(None),
    Cut(0.25),
    AtLandmark(Landmarks.surprise, 1, share=0.5),
    AtLandmark(Landmarks.quantile, 0.05, share=0.1),
    AtLandmark(Landmarks.surprise, 0),
    AtLandmark(Landmarks.non_zero, 0, share=0.01),
    AtLandmark(Landmarks.non_zero, 0, share=0.5),
    Cut(0.5),
    Cut(0.9),
)


def guides(overdispersed: bool) -> Sequence[Guide]:
    return _BETA_BINOMIAL_GUIDES if overdispersed else _BINOMIAL_GUIDES


def _at_landmarks(old: Landmarks, chosen: Sequence[AtLandmark]) -> NDArray:
    """Each new component's share, and an old and a new mean that together keep the old one."""
    mean, margin = old.mean, 0.02 / old.depth
    rates = np.reshape([guide.locate(old, guide.argument) for guide in chosen], (-1, len(mean)))
    new = np.clip(rates, np.minimum(0.02 * mean, margin), 1 - margin)
    share = np.minimum(np.array([guide.share for guide in chosen])[:, None], 0.9 * mean / new)
    share = np.maximum(share, 1 / np.maximum(old.totals[0] + 1, 2))
    return np.stack([share, np.clip((mean - share * new) / (1 - share), 0.1 * mean, 0.5 + mean / 2), new], 1)


def _carve(old: Landmarks, chosen: Sequence[Guide]) -> Mixtures:
    """Pairs of components, of shape (2, guides, series), that keep about the old one's variance."""
    located = iter(_at_landmarks(old, [guide for guide in chosen if isinstance(guide, AtLandmark)]))
    places = np.stack([old.cut(g.level) if isinstance(g, Cut) else next(located) for g in chosen], axis=1)
    mean, rho, (share, rest, new) = old.mean, old.overdispersion, places
    dispersion = np.array([[guide.dispersion] for guide in chosen])
    new_rho = np.minimum(0.8, dispersion * np.maximum(rho, 0.3 / old.depth))
    new_variance = share * ((new - mean) ** 2 + new_rho * new * (1 - new))
    left = (rho * mean * (1 - mean) - new_variance) / (1 - share) - (rest - mean) ** 2
    rest_rho = np.clip(left / (rest * (1 - rest)), 0.1 * rho, rho)
    means = np.where(old.mirrored, 1 - places[1:], places[1:])
    return Mixtures(np.array([1 - share, share]), means, np.array([rest_rho, new_rho]))


def _responsibilities(pairs: CountPairs, fitted: Mixtures) -> NDArray:
    """Rough component probabilities, good enough to say which pairs a start should look at."""
    if len(fitted.weights) == 1:
        return np.ones((1, len(pairs.frequency)))
    weights, mean, rho = (part[:, pairs.series] for part in fitted)
    size = 1 / np.clip(rho, 1e-9, 1 - 1e-6) - 1
    alpha, beta = mean * size + 1e-30, (1 - mean) * size + 1e-30
    joint = betaln(alpha + pairs.successes, beta + (pairs.trials - pairs.successes)) - betaln(alpha, beta)
    return softmax(joint + np.log(weights + 1e-300), axis=0)


def guided_starts(pairs: CountPairs, summary: Summary, fitted: Mixtures, chosen: Sequence[Guide]) -> Mixtures:
    """Each guide applied to each component in turn, in arrays of shape (K + 1, guides × K, series)."""
    size, n_series = fitted.weights.shape
    starts = np.empty((3, size + 1, len(chosen), size, n_series))
    starts[:, :size] = np.array(fitted)[:, :, None, None]
    for k, share in enumerate(_responsibilities(pairs, fitted)):
        old = Landmarks(
            pairs._replace(frequency=pairs.frequency * share),
            summary,
            fitted.mean[k],
            fitted.overdispersion[k],
        )
        pair = _carve(old, chosen)
        starts[:, k, :, k], starts[:, size, :, k] = np.swapaxes(
            pair._replace(weights=pair.weights * fitted.weights[k]), 0, 1
        )
    return Mixtures(*starts.reshape(3, size + 1, -1, n_series))


def random_starts(pairs: CountPairs, summary: Summary, size: int, count: int, seed: int) -> Mixtures:
    """`count` starts of `size` components, in arrays of shape (size, count, series).

    Every series gets the same random numbers, so that its fit does not depend on its neighbours.
    """
    uniform = np.random.default_rng([seed, size]).random((count, 5, size, 1)).transpose(1, 2, 0, 3)
    pair = np.where(pairs.lengths > 0, pairs.offsets[:-1] + (uniform[0] * pairs.lengths).astype(int), -1)
    at_pair = (np.append(pairs.successes, 0)[pair] + 0.2 * summary.rate) / (
        np.append(pairs.trials, 0)[pair] + 0.2
    )
    mean = np.where(uniform[1] < 0.7, at_pair, expit(logit(summary.rate) + logit(uniform[2])))
    weights = (summary.observations + 2) ** -(uniform[3] ** 2)
    theta = (uniform[4] / (1 - uniform[4])) ** 2 / summary.depth
    return Mixtures(weights / weights.sum(axis=0), mean, theta / (1 + theta))


def first_start(pairs: CountPairs, summary: Summary) -> Mixtures:
    """One component, by the method of moments."""
    rate = summary.rate[pairs.series]
    pearson = pairs.total((pairs.successes - pairs.trials * rate) ** 2 / (pairs.trials * rate * (1 - rate)))
    rho = (pearson - summary.observations) / np.maximum(summary.trials - summary.observations, 1)
    rho = np.clip(rho, 0.1 / summary.depth, 0.5)
    return Mixtures(np.ones((1, len(rho))), summary.rate[None], rho[None])
