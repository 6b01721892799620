"""Where a table's rows and components lie: coordinates, moments, and outliers. NumPy."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtri

SMALLEST_CLUSTER = 4
_MOST_FEATURES = 40
_LEVEL_WIDENING = 1.3  # keeps the valley of one category clear of the depth that makes a cluster
_SHARE_DOWNWEIGHTED = 0.01  # of a normal component's rows


class Features(NamedTuple):
    """The coordinates in which valleys are measured. A value stands for an interval with some variance."""

    values: NDArray  # (rows, features), with NaN for what is missing
    variances: NDArray
    weights: NDArray  # 0 for a row that does not count, and small for one that is far from its component


def make_features(rows: NDArray, variances: NDArray, levels: tuple[int, ...], weights: NDArray) -> Features:
    """From the kernel's rows. A category's level is a normal variable that is cut at its share of the rows.

    So one category alone makes no valley, but several that agree with each other do.
    """
    q = rows.shape[1] - len(levels)
    values, blurs = [rows[:, :q]], [variances[:, :q]]
    for codes, count in zip(rows.T[q:], levels, strict=True):
        is_level = np.where(np.isnan(codes), np.nan, codes == np.arange(count if count > 2 else 1)[:, None]).T
        share = (np.nansum(is_level, axis=0) + 0.5) / (np.isfinite(codes).sum() + 1)
        mean = np.exp(-(ndtri(share) ** 2) / 2) / np.sqrt(2 * np.pi) / (1 - share - is_level)
        values.append(mean)
        # With more than two levels, any two rows that differ do so in two features.
        blurs.append(np.nan_to_num(1 + ndtri(share) * mean - mean**2) * _LEVEL_WIDENING * min(count - 1, 2))
    table, blur = np.hstack(values), np.hstack(blurs)
    if table.shape[1] > _MOST_FEATURES:
        table = np.nan_to_num(table)
        axes = np.linalg.svd(np.clip(table[:: 1 + len(table) // 2000], -5, 5), full_matrices=False)[2][
            :_MOST_FEATURES
        ].T
        table, blur = table @ axes, blur @ axes**2 + 1e-7
    return Features(table, blur, weights)


class Moments(NamedTuple):
    """Of each component. There may be an axis of draws before theirs."""

    sizes: NDArray
    means: NDArray
    scatters: NDArray  # with the intervals' variances
    blurs: NDArray  # the sums of those variances


def component_moments(features: Features, labels: NDArray, size: int) -> Moments:
    """A missing value is taken to vary as the others of its component do, apart from the rest of its row."""
    order, d = np.argsort(labels, kind="stable"), features.values.shape[1]
    ends = np.bincount(labels, minlength=size).cumsum()[:-1]
    found = Moments(np.zeros(size), np.zeros((size, d)), np.zeros((size, d, d)), np.zeros((size, d)))
    for k, rows in enumerate(np.split(order, ends)):
        values, variances, weights = (field.take(rows, axis=0) for field in features)
        if not weights.any():
            continue
        gaps = np.isnan(values)
        values[gaps] = 0
        total, absent = weights.sum(), weights @ gaps if gaps.any() else np.zeros(d)
        present = np.maximum(total - absent, 1e-9)
        values -= (mean := weights @ values / present)
        values[gaps] = 0
        scatter, blur = (values.T * weights) @ values, weights @ variances
        scatter[np.diag_indices(d)] += blur + absent * (np.diag(scatter) + blur + 1) / (present + 1)
        for field, value in zip(found, (total, mean, scatter, blur), strict=True):
            field[k] = value
    return found


def pooled_covariance(moments: Moments) -> NDArray:
    """The covariance within components, shrunk a little toward its diagonal."""
    n, d = moments.sizes.sum(axis=-1)[..., None, None], moments.means.shape[-1]
    pooled = (moments.scatters.sum(axis=-3) + 1e-9 * np.eye(d)) / n
    return pooled * np.where(np.eye(d), 1, 1 / (1 + 0.2 * d / n))


def prior_rows(d: int) -> float:
    """How many rows the pooled covariance counts for in that of a group."""
    return 2 * d + 2


def _distances(features: Features, labels: NDArray, eligible: NDArray) -> NDArray:
    """Each row's least squared Mahalanobis distance from the `eligible` components."""
    moments = component_moments(features, labels, len(eligible))
    prior, pooled = prior_rows(moments.means.shape[1]), pooled_covariance(moments)
    least = np.full(len(labels), np.inf)
    for k in np.flatnonzero(eligible):
        covariance = (moments.scatters[k] + prior * pooled) / (moments.sizes[k] + prior)
        white = (
            np.nan_to_num(features.values - moments.means[k])
            @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        )
        least = np.minimum(least, np.einsum("ij,ij->i", white, white))
    return least


def robust(features: Features, label_draws: NDArray) -> Features:
    """With less weight on the rows that are far from every component, which would set the covariances."""
    cutoff, counted = chdtri(features.values.shape[1], _SHARE_DOWNWEIGHTED), features.weights
    for labels in label_draws:
        distances = _distances(features, labels, np.bincount(labels, counted) > 0)
        features = features._replace(weights=counted * cutoff / np.maximum(distances, cutoff))
    return features


def find_outliers(features: Features, label_draws: NDArray, cluster_draws: NDArray) -> NDArray:
    """The rows that most draws put further from every cluster's main components than a normal row gets."""
    cutoff, votes = chdtri(features.values.shape[1], 0.001 / len(features.values)), []
    for labels, clusters in zip(label_draws, cluster_draws, strict=True):
        sizes = np.bincount(labels, features.weights, len(clusters))
        is_main = sizes >= np.clip(
            0.05 * np.bincount(clusters, sizes)[clusters], SMALLEST_CLUSTER - 0.5, sizes.max()
        )
        votes.append(_distances(features, labels, is_main | (sizes == sizes.max())) > cutoff)
    return np.mean(votes, axis=0) > 0.5
