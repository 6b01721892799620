"""From the components of each draw to its clusters: groups of components with valleys between them. NumPy.

Two groups are compared along Fisher's discriminant between them, on which each is a mixture of normals. The
depth of their valley is the log of the lower peak over the lowest point between the peaks. Groups are joined,
shallowest valley first, until every valley is deep enough. A small group needs a deeper one, since in many
dimensions some few rows always seem to stand apart.
"""

import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import spans
from bmmjax._runtime.threads import in_parallel, one_blas_thread
from bmmjax.mixtures.geometry import (
    SMALLEST_CLUSTER,
    Features,
    Moments,
    component_moments,
    pooled_covariance,
    prior_rows,
)

_LEAST_DEPTH = 0.1
_DEPTH_PER_DIMENSION = 1.2  # over the rows of the smaller group
_VARIANCE_PRIOR_ROWS = 3
_GRID = np.linspace(0, 1, 17)  # from the mean of one group to that of the other
_NUMBERS_AT_ONCE = 2**22


class _Groups:
    """Groups of components, joined in several draws in step. A group is named by one of its components."""

    def __init__(self, components: Moments) -> None:
        self.components, self.pooled = components, pooled_covariance(components)
        self.groups = Moments._make(field.copy() for field in components)
        self.names = np.broadcast_to(np.arange(components.sizes.shape[1]), components.sizes.shape).copy()

    def join(self, draw: NDArray, a: NDArray, b: NDArray) -> None:
        sizes, means, scatters, blurs = self.groups
        share, step = sizes[draw, b] / (sizes[draw, a] + sizes[draw, b]), means[draw, b] - means[draw, a]
        between = (sizes[draw, a] * share)[:, None, None] * step[:, None] * step[:, :, None]
        scatters[draw, a] += scatters[draw, b] + between
        means[draw, a] += share[:, None] * step
        blurs[draw, a] += blurs[draw, b]
        sizes[draw, a], sizes[draw, b] = sizes[draw, a] + sizes[draw, b], 0
        self.names[draw] = np.where(self.names[draw] == b[:, None], a[:, None], self.names[draw])

    def _discriminant(self, draw: NDArray, a: NDArray, b: NDArray) -> tuple[NDArray, ...]:
        """Its direction, scaled to put b at 1, and the squared distance along it: as found, and unbiased.

        Last is the number of dimensions in which the rows themselves vary, apart from their intervals.
        """
        sizes, means, scatters, blurs = (field[draw[:, None], np.c_[a, b]] for field in self.groups)
        step, prior = means[:, 1] - means[:, 0], prior_rows(means.shape[-1])
        covariances = (scatters + prior * self.pooled[draw, None]) / (sizes + prior)[..., None, None]
        inverse = np.linalg.inv(covariances.mean(axis=1))
        direction = (inverse @ step[..., None])[..., 0]
        distance = np.maximum((direction * step).sum(axis=1), 1e-12)
        total = sizes.sum(axis=1) + prior
        blurred = np.einsum("pii,pi->p", inverse, (blurs / sizes[..., None]).mean(axis=1))
        dimensions = np.clip(step.shape[1] - blurred, 1, total - 1)
        unbiased = distance * (1 - dimensions / total) - dimensions * (1 / sizes).sum(axis=1)
        return direction / distance[:, None], distance, np.maximum(unbiased, 1e-6), dimensions

    def _density(
        self, draw: NDArray, group: NDArray, origin: NDArray, direction: NDArray, widening: NDArray
    ) -> NDArray:
        """Each group's density on the grid. Its peak is 1, so that a valley shows however unequal two are."""
        pair, k = np.nonzero((self.names[draw] == group[:, None]) & (self.components.sizes[draw] > 0))
        size, mean, scatter = (field[draw[pair], k] for field in self.components[:3])
        along, scatter = direction[pair], scatter + _VARIANCE_PRIOR_ROWS * self.pooled[draw[pair]]
        centre = ((mean - origin[pair]) * along).sum(axis=1, keepdims=True)
        variance = (along[:, None] @ scatter @ along[..., None])[:, 0] + 1e-12
        variance *= (widening[pair] / (size + _VARIANCE_PRIOR_ROWS - 1))[:, None]
        each = size[:, None] / np.sqrt(variance) * np.exp(-((_GRID - centre) ** 2) / (2 * variance))
        density = np.add.reduceat(each, np.searchsorted(pair, np.arange(len(draw)))) + 1e-300
        return density / density.max(axis=1, keepdims=True)

    def distinctness(self, draw: NDArray, a: NDArray, b: NDArray) -> NDArray:
        """The depth of the valley between each pair of groups, over the depth that they need."""
        direction, distance, unbiased, dimensions = self._discriminant(draw, a, b)
        # The direction was fitted to these very rows, so they lie further apart on it than new ones would.
        line = self.groups.means[draw, a], direction, distance / unbiased
        density = self._density(draw, a, *line) + self._density(draw, b, *line)
        left, right = np.maximum.accumulate(density, 1), np.maximum.accumulate(density[:, ::-1], 1)[:, ::-1]
        depth = (np.log(np.minimum(left, right)) - np.log(density)).max(axis=1)
        depth += 1e-4 * np.sqrt(unbiased)  # orders the pairs that have no valley at all
        fewest = np.minimum(self.groups.sizes[draw, a], self.groups.sizes[draw, b])
        needed = _LEAST_DEPTH + _DEPTH_PER_DIMENSION * dimensions / fewest
        # Groups that are too small are joined first, each to its nearest.
        return np.where(fewest > SMALLEST_CLUSTER - 0.5, depth / needed, -1 / depth)


def _merge(components: Moments, n_clusters: int | None) -> NDArray:
    groups, (n_draws, size) = _Groups(components), components.sizes.shape
    scores, exists = np.full((n_draws, size, size), np.inf), components.sizes > 0
    changed = np.nonzero(np.triu(exists[:, None] & exists[:, :, None], 1))
    while True:
        if len(changed[0]):
            scores[changed] = groups.distinctness(*changed)
        least, exists = scores.min(axis=(1, 2)), groups.groups.sizes > 0
        (draw,) = np.nonzero(least < 1 if n_clusters is None else exists.sum(axis=1) > n_clusters)
        if not len(draw):
            # A component whose rows do not count follows the largest group.
            return np.where(components.sizes > 0, groups.names, groups.groups.sizes.argmax(axis=1)[:, None])
        a, b = np.divmod(scores[draw].reshape(len(draw), -1).argmin(axis=1), size)
        groups.join(draw, a, b)
        scores[draw, b] = scores[draw, :, b] = np.inf
        row, other = np.nonzero((groups.groups.sizes[draw] > 0) & (np.arange(size) != a[:, None]))
        changed = draw[row], np.minimum(a[row], other), np.maximum(a[row], other)


def merge_components(features: Features, label_draws: NDArray, size: int, n_clusters: int | None) -> NDArray:
    """(draws, `size`): the cluster of each component, named by one of its components."""
    occupied = np.count_nonzero(np.bincount(label_draws[-1]))
    most = min(_NUMBERS_AT_ONCE // ((size + occupied**2) * features.values.shape[1] ** 2), 50)

    def of_draws(some: slice) -> NDArray:
        each = [component_moments(features, labels, size) for labels in label_draws[some]]
        return _merge(Moments._make(map(np.stack, zip(*each, strict=True))), n_clusters)

    with one_blas_thread():
        return np.concatenate(in_parallel(of_draws, spans(len(label_draws), most))).astype(np.uint8)
