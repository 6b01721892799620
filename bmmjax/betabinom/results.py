"""Fitted mixtures in their final form: ordered, with their boundaries named. NumPy only."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.coordinates import FLOOR, Mixtures, Proportions, break_sticks, component_count
from bmmjax.betabinom.count_pairs import Summary

BOUNDARIES = np.array(["empty", "zero", "all", "single", "binomial", "interior"])

# An effect on the data below this size counts as none.
_NEGLIGIBLE = 1e-5


class Model(NamedTuple):
    n_components: int
    overdispersed: bool = True

    @property
    def n_parameters(self) -> int:
        return (3 if self.overdispersed else 2) * self.n_components - 1

    def nested(self, n_components: int) -> list["Model"]:
        """The models of that size in this family and in any simpler one, the simplest first."""
        return [Model(n_components, family) for family in (False, True)[: 1 + self.overdispersed]]

    def contains(self, other: "Model") -> bool:
        return self.n_components >= other.n_components and self.overdispersed >= other.overdispersed


class Components(NamedTuple):
    """Arrays of shape (series, K)."""

    weights: NDArray
    alpha: NDArray
    beta: NDArray

    @property
    def mean(self) -> NDArray:
        return self.alpha / (self.alpha + self.beta)

    @property
    def overdispersion(self) -> NDArray:
        return 1 / (1 + self.alpha + self.beta)

    def first(self, count: int) -> "Components":
        return Components(*(part[:, :count] for part in self))

    def as_mixtures(self) -> Mixtures:
        return Mixtures(self.weights.T, self.mean.T, self.overdispersion.T)


class Fits(NamedTuple):
    """One model fitted to several series, which run along the first axis."""

    components: Components
    boundary: NDArray  # positions in BOUNDARIES
    converged: NDArray
    steps: NDArray
    log_likelihood: NDArray
    entropy: NDArray
    observations: NDArray

    @staticmethod
    def empty(n_series: int, n_components: int) -> "Fits":
        components = Components(*np.zeros((3, n_series, n_components)))
        flags = np.zeros((n_series, n_components), np.int8), np.zeros(n_series, bool), np.zeros(n_series, int)
        return Fits(components, *flags, *np.zeros((3, n_series)))


def to_components(proportions: Proportions, sizes: NDArray) -> Components:
    """A component that is not in use copies the last that is."""
    k = component_count(proportions.value)
    size = proportions.complement[k : 2 * k] / proportions.value[k : 2 * k]
    source = np.minimum(np.arange(k)[:, None], sizes - 1)
    alpha, beta = (np.take_along_axis(side[:k] * size, source, 0).T for side in proportions[:2])
    return Components(break_sticks(proportions, sizes).T, alpha, beta)


def _is_all_or_nothing(components: Components) -> NDArray:
    return components.alpha + components.beta < _NEGLIGIBLE


def separate_spikes(components: Components, summary: Summary) -> tuple[Components, NDArray]:
    """Where a component is to spare, turn one whose rates are all 0 or 1 into two spikes.

    The likelihood cannot tell the two forms apart. Also returns the series that changed.
    """
    weights, alpha, beta = (part.copy() for part in components)
    both = _is_all_or_nothing(components) & (weights > 0)
    changed = np.flatnonzero(both.any(axis=1) & (weights == 0).any(axis=1))
    old, new = (changed, both[changed].argmax(axis=1)), (changed, weights[changed].argmin(axis=1))
    weights[new] = weights[old] * components.mean[old]
    weights[old] -= weights[new]
    alpha[old] = beta[new] = 1
    alpha[new] = beta[old] = summary.depth[changed] / FLOOR
    return Components(weights, alpha, beta), changed


def order_by_mean(components: Components) -> Components:
    order = np.lexsort((-components.weights, components.mean), axis=1)
    return Components(*(np.take_along_axis(part, order, 1) for part in components))


def name_boundaries(components: Components, summary: Summary) -> NDArray:
    """The first of BOUNDARIES that describes each component."""
    weights, alpha, beta = components
    members, trials = weights * summary.observations[:, None], summary.trials[:, None]
    holds = [
        members < _NEGLIGIBLE,
        trials * alpha < _NEGLIGIBLE * (alpha + beta),
        (trials * beta < _NEGLIGIBLE * (alpha + beta)) | _is_all_or_nothing(components),
        members < 1.5,
        components.overdispersion * summary.depth[:, None] < _NEGLIGIBLE,
    ]
    return np.select(holds, range(len(holds)), len(holds)).astype(np.int8)
