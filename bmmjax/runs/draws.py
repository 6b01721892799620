"""The draws of a mixture's chains, and what they say about convergence."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from numpyro.diagnostics import split_gelman_rubin

from bmmjax import partitions
from bmmjax.mixtures.gibbs import Parameters, Sampler, State

_LARGEST_R_HAT = 1.1
_LARGEST_DISAGREEMENT = 0.05
_ROWS_COMPARED = 5000


class Draws(NamedTuple):
    """NumPy arrays whose first axes are the chain and the draw."""

    parameters: Parameters
    statistics: NDArray
    counts: NDArray
    labels: NDArray
    log_likelihood: NDArray

    def flat(self, most: int | None = None) -> "Draws":
        """With one first axis, thinned evenly to at most `most` draws."""
        total = self.log_likelihood.size
        kept = np.unravel_index(
            np.linspace(0, total - 1, min(most or total, total)).astype(int), self.labels.shape[:2]
        )
        return jax.tree.map(lambda x: x[kept], self)

    def traces(self) -> dict[str, NDArray]:
        """Quantities that do not depend on the names of the labels."""
        sizes = self.counts.sum(axis=-2)
        learned = {name: x for name, x in self.parameters.prior_state.items() if x.ndim == 2}
        return {
            "log_likelihood": self.log_likelihood,
            "n_clusters": (sizes > 0).sum(axis=-1),
            **learned,
        }


class Diagnostics(NamedTuple):
    r_hat: dict[str, float]
    within_chains: float  # the mean adjusted Rand index of two draws
    between_chains: float

    @property
    def converged(self) -> bool:
        agree = self.between_chains >= self.within_chains - _LARGEST_DISAGREEMENT
        return agree and max(self.r_hat.values()) < _LARGEST_R_HAT


class Run(NamedTuple):
    sampler: Sampler
    draws: Draws
    diagnostics: Diagnostics
    sweeps: int
    is_full: bool  # the truncation filled, and could not be enlarged


def fills(clusters: ArrayLike, sampler: Sampler) -> bool:
    """Whether draws with these numbers of clusters leave the truncation too little room."""
    return bool(np.median(np.asarray(clusters)) > 0.75 * sampler.n_components)


def record(state: State, place: NDArray) -> Draws:
    """One draw, with its labels in the order of the rows at `place`."""
    parameters, (labels, statistics, counts), value = jax.device_get(
        (state.parameters, state.partition, state.log_likelihood)
    )
    return Draws(parameters, statistics, counts, labels.astype(np.uint8).ravel()[place], value)


def stack(chains: Sequence[Sequence[Draws]]) -> Draws:
    flat = itertools.chain.from_iterable(chains)
    return jax.tree.map(lambda *parts: np.reshape(parts, (len(chains), -1, *parts[0].shape)), *flat)


def _r_hat(trace: NDArray, resolution: float) -> float:
    """Split R-hat. Differences within `resolution` do not count against the chains."""
    wobble = resolution * np.resize([1, -1], trace.shape[1])
    return float(split_gelman_rubin(trace + wobble))


def diagnose(draws: Draws) -> Diagnostics:
    n_chains, n_draws, n_rows = draws.labels.shape
    resolutions = {"n_clusters": 0.5, "log_likelihood": 1e-4 * n_rows}
    r_hat = {name: _r_hat(trace, resolutions.get(name, 1e-9)) for name, trace in draws.traces().items()}

    labels = draws.labels[..., :: -(-n_rows // _ROWS_COMPARED)]
    agreement = np.zeros((n_chains, n_chains))
    for one, other in np.ndindex(agreement.shape):
        early = np.linspace(0, n_draws // 2 - 1, 8).astype(int)
        pairs = zip(labels[one, early], labels[other, early + n_draws // 2], strict=True)
        agreement[one, other] = np.mean([partitions.adjusted_rand(a, b) for a, b in pairs])
    within = float(np.diag(agreement).mean())
    return Diagnostics(
        r_hat, within, float(agreement[~np.eye(n_chains, dtype=bool)].mean()) if n_chains > 1 else within
    )
