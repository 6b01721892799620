"""Sharing what is known about the overdispersion among series. NumPy only.

θ = 1 / (α + β) is taken on the scale ln(θ + 1/depth), on which a series' variance changes evenly and the
binomial limit is an end point. A test's p-value is averaged over the posterior of θ, given the scatter within
the model and a prior that is learned from all series. For normal data that would be Smyth's moderated t-test.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from scipy.special import chdtrc, erfc, softmax

from bmmjax.betabinom.regression.series_fits import NodeFit

_LARGEST_THETA = 8.0
_NODE_SPACING = 0.7
_PRIOR_SPACING = 0.2
_SERIES_PER_STRATUM, _MOST_STRATA, _SERIES_SAMPLED = 500, 24, 1500
# The prior counts this many further series whose overdispersion could be anything.
_VAGUE_SERIES = 4
_EM_STEPS = 150


def node_counts(depth: NDArray) -> NDArray:
    return np.maximum(np.ceil(np.log1p(_LARGEST_THETA * depth) / _NODE_SPACING).astype(int) + 1, 6)


def theta_at(fractions: NDArray, depth: NDArray) -> NDArray:
    """(fractions, series), where 0 is the binomial limit and 1 the largest overdispersion."""
    return np.maximum(np.expm1(fractions[:, None] * np.log1p(_LARGEST_THETA * depth)), 1e-12) / depth


class Profile(NamedTuple):
    """A block of series, each fitted at evenly spaced nodes. Nodes are the first axis of `fits`."""

    series: NDArray
    depth: NDArray
    fits: NodeFit
    refinement: int  # points per node at which the posterior is summed; more observations need more

    def fractions(self) -> NDArray:
        """The middles of equal intervals."""
        count = (len(self.fits.evidence) - 1) * self.refinement
        return (np.arange(count) + 0.5) / count

    def interpolation(self) -> NDArray:
        """The matrix that takes values at the nodes to those at `fractions`."""
        nodes = np.linspace(0, 1, len(self.fits.evidence))
        return make_interp_spline(nodes, np.eye(len(nodes)), k=5)(self.fractions())


class DispersionPrior(NamedTuple):
    """For each stratum of similar series, a distribution of ln θ and a chance that θ is anything at all."""

    edges: NDArray
    cumulative: NDArray  # (strata, edges)
    vague: NDArray
    stratum: NDArray  # of each series


def _split(values: NDArray, count: int) -> NDArray:
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def _strata(rate: NDArray, depth: NDArray) -> NDArray:
    """Overdispersion often follows the rate or the depth, so many series are split by both."""
    count = int(np.clip(len(rate) // _SERIES_PER_STRATUM, 1, _MOST_STRATA))
    by_depth = _split(depth, 1 + (count >= 6) + (count >= 15))
    strata = by_depth * _MOST_STRATA
    for level in np.unique(by_depth):
        rows = by_depth == level
        strata[rows] += _split(rate[rows], max(round(count * rows.mean()), 1))
    return np.unique(strata, return_inverse=True)[1]


def _likelihoods(profile: Profile, chosen: NDArray, grid: NDArray) -> NDArray:
    """The `chosen` series' relative likelihoods at ln θ = `grid`, and last under the vague prior."""
    evidence, depth = profile.interpolation() @ profile.fits.evidence[:, chosen], profile.depth[chosen]
    place = np.log1p(np.exp(grid)[:, None] * depth) / np.log1p(_LARGEST_THETA * depth) * len(evidence) - 0.5
    left = np.clip(place.astype(int), 0, len(evidence) - 2)
    below, above = (np.take_along_axis(evidence, left + step, 0) for step in (0, 1))
    peak = evidence.max(axis=0)
    on_grid = softmax(below + (place - left) * (above - below), axis=0)
    # A likelihood that is narrower than the grid's spacing keeps its area.
    area = np.exp(evidence - peak).sum(axis=0) / len(evidence)
    widths = np.diff(np.clip((place + 0.5) / len(evidence), 0, 1), axis=0, prepend=0)
    return np.vstack([on_grid * area / (on_grid * widths).sum(axis=0), area]).T


def _fit_prior(likelihoods: NDArray, grid: NDArray, n_series: int) -> tuple[NDArray, float]:
    """A mixture of normal bumps by EM. Fewer series get wider bumps, and more of the vague prior."""
    bumps = softmax(-0.5 * ((grid[:, None] - grid) / max(0.25, 2 / n_series ** (1 / 3))) ** 2, axis=0)
    least_vague = _VAGUE_SERIES / (n_series + _VAGUE_SERIES)
    table = np.column_stack([likelihoods[:, :-1] @ bumps, likelihoods[:, -1]])
    weights = np.full(table.shape[1], 1 / table.shape[1])
    for _ in range(_EM_STEPS):
        weights *= (1 - least_vague) * (1 / (table @ weights)) @ table / len(table)
        weights[-1] += least_vague
    return bumps @ weights[:-1], weights[-1]


def learn_prior(
    profiles: list[Profile], rate: NDArray, depth: NDArray, is_informative: NDArray
) -> DispersionPrior:
    grid = np.arange(np.log(_LARGEST_THETA), np.log(0.01 / depth.max()), -_PRIOR_SPACING)[::-1]
    edges = np.concatenate([[-np.inf], grid[:-1] + _PRIOR_SPACING / 2, grid[-1:]])
    stratum, is_sampled = np.zeros(len(rate), int), np.zeros(len(rate), bool)
    if not len(members := np.flatnonzero(is_informative)):
        return DispersionPrior(edges[1:], np.zeros((1, len(grid))), np.ones(1), stratum)
    stratum[members] = _strata(rate[members], depth[members])
    sizes = np.bincount(stratum[members])
    for number, size in enumerate(sizes):
        ranked = members[stratum[members] == number]
        is_sampled[ranked[np.lexsort((depth[ranked], rate[ranked]))][:: -(-size // _SERIES_SAMPLED)]] = True
    likelihoods = np.vstack([_likelihoods(profile, is_sampled[profile.series], grid) for profile in profiles])
    sampled = np.concatenate([stratum[profile.series[is_sampled[profile.series]]] for profile in profiles])
    masses, vague = zip(
        *(_fit_prior(likelihoods[sampled == number], grid, size) for number, size in enumerate(sizes)),
        strict=True,
    )
    return DispersionPrior(edges[1:], np.cumsum(masses, axis=1), np.array(vague), stratum)


class Moderated(NamedTuple):
    """Posterior means. Series are the last axis."""

    estimate: NDArray
    variance: NDArray
    statistic: NDArray
    p_value: NDArray
    overdispersion: NDArray


def moderate(profile: Profile, prior: DispersionPrior, df: NDArray) -> Moderated:
    fractions, interpolation, stratum = (
        profile.fractions(),
        profile.interpolation(),
        prior.stratum[profile.series],
    )
    upper = np.log(theta_at(fractions + fractions[0], profile.depth))
    # One interpolation serves all strata, when each is moved along the axis by a different amount.
    shifts = 100 * np.arange(len(prior.vague))
    places = np.clip(upper, *prior.edges[[0, -1]]) + shifts[stratum]
    cumulative = np.interp(places, (prior.edges + shifts[:, None]).ravel(), prior.cumulative.ravel())
    mass = np.maximum(np.diff(cumulative, axis=0, prepend=0), 0) + prior.vague[stratum] / len(fractions)
    posterior = softmax(interpolation @ profile.fits.evidence + np.log(mass), axis=0)

    statistic = np.maximum(np.expm1(interpolation @ np.log1p(profile.fits.statistic)), 0)
    tail = erfc(np.sqrt(statistic / 2)) if (df <= 1).all() else chdtrc(np.maximum(df, 1), statistic)
    estimate = np.einsum("gs,gcs->cs", interpolation.T @ posterior, profile.fits.estimate)
    variance = (
        np.exp(np.tensordot(interpolation, np.log(profile.fits.variance), 1)) * posterior[:, None]
    ).sum(axis=0)
    theta = theta_at(fractions, profile.depth)
    means = [(posterior * values).sum(axis=0) for values in (statistic, tail, theta / (1 + theta))]
    return Moderated(estimate, variance, means[0], np.minimum(means[1], 1), means[2])
