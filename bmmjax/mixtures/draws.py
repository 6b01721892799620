"""The draws of a mixture's or a panel's chains."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.arrays import AnyArray
from bmmjax._runtime.processes import fetch
from bmmjax.mixtures.diagnostics import Diagnostics, diagnose
from bmmjax.mixtures.gibbs import Parameters, Sampler, State


class Draws(NamedTuple):
    """NumPy arrays whose first axes are the chain and the draw. For a panel the time follows."""

    parameters: Parameters
    statistics: AnyArray  # None for a panel, and for a kernel that is not conjugate
    counts: NDArray
    labels: NDArray
    log_likelihood: NDArray
    clusters: AnyArray = None  # the cluster of each component, named by one of its components

    def cluster_labels(self) -> NDArray:
        if self.clusters is None:
            return self.labels
        flat = zip(
            self.clusters.reshape(-1, self.clusters.shape[-1]),
            self.labels.reshape(-1, self.labels.shape[-1]),
            strict=True,
        )
        return np.reshape([clusters[labels] for clusters, labels in flat], self.labels.shape)

    def spaced(self, most: int | None) -> NDArray:
        """The positions of at most `most` evenly spaced draws, counting through the chains in turn."""
        total = self.log_likelihood.size
        return np.linspace(0, total - 1, min(most or total, total)).astype(int)

    def without_layers(self) -> "Draws":
        """Without the atoms and the weights, which are most of a panel's draws."""
        hyper, _, state, _ = self.parameters
        scalars = {name: x for name, x in state.items() if x.ndim < self.counts.ndim - 1}
        return self._replace(
            parameters=Parameters(hyper, {}, scalars, None), counts=self.counts.astype(np.int32)
        )

    def flat(self, most: int | None = None) -> "Draws":
        """With one first axis, thinned evenly to at most `most` draws."""
        kept = np.unravel_index(self.spaced(most), self.labels.shape[:2])
        return jax.tree.map(lambda x: x[kept], self)

    def traces(self) -> dict[str, NDArray]:
        """Quantities that do not depend on the names of the labels. A panel's are means over times."""
        sizes = self.counts.sum(axis=-2)
        learned = {name: x for name, x in self.parameters.prior_state.items() if x.ndim < sizes.ndim}
        layered = {"n_clusters": (sizes > 0).sum(axis=-1), **learned}
        if self.clusters is not None:
            is_named = (self.clusters == np.arange(sizes.shape[-1])) & (sizes > 0)
            layered |= {"n_clusters": is_named.sum(axis=-1), "n_components": layered["n_clusters"]}
        tails = [1 / x for name, x in self.parameters.hyper.items() if name.endswith("tails")]
        layered |= {"inverse_tail_df": tails[0]} if tails else {}
        means = {name: x.mean(axis=2) if x.ndim == 3 else x for name, x in layered.items()}
        return {"log_likelihood": self.log_likelihood, **means}

    def diagnose(self) -> Diagnostics:
        return diagnose(self.traces(), self.cluster_labels())


class Run(NamedTuple):
    sampler: Sampler
    draws: Draws
    diagnostics: Diagnostics
    sweeps: int
    is_full: bool  # the truncation filled, and could not be enlarged


def fills(clusters: ArrayLike, sampler: Sampler) -> bool:
    """Whether draws with these numbers of clusters leave the truncation too little room."""
    return bool(np.median(np.asarray(clusters)) > 0.75 * sampler.n_components)


def record(state: State, position: NDArray) -> Draws:
    """One draw, with its labels in the order of the rows at `position`."""
    parameters, (labels, statistics, counts), value = fetch(
        (state.parameters, state.partition, state.log_likelihood)
    )
    labels = np.moveaxis(labels.astype(np.uint8), 0, -2).reshape(*labels.shape[1:-1], -1)
    return Draws(parameters, statistics, counts, labels[..., position], value)


def stack(chains: Sequence[Sequence[Draws]]) -> Draws:
    flat = itertools.chain.from_iterable(chains)
    return jax.tree.map(lambda *parts: np.reshape(parts, (len(chains), -1, *parts[0].shape)), *flat)
