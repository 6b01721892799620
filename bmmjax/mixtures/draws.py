"""The draws of a mixture's or a panel's chains, and what they say about convergence."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray
from numpyro.diagnostics import split_gelman_rubin

from bmmjax._runtime.processes import fetch
from bmmjax.mixtures.gibbs import Parameters, State
from bmmjax.partitions.agreement import paired_adjusted_rand

Sampler: TypeAlias = Any
"""That of `mixtures.gibbs` or of `dynamic.gibbs`."""

_LARGEST_R_HAT = 1.1
_LARGEST_DISAGREEMENT = 0.05
_ROWS_COMPARED, _TIMES_COMPARED = 5000, 20


class Draws(NamedTuple):
    """NumPy arrays whose first axes are the chain and the draw. For a panel the time follows."""

    parameters: Parameters
    statistics: NDArray
    counts: NDArray
    labels: NDArray
    log_likelihood: NDArray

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
        tails = [1 / x for name, x in self.parameters.hyper.items() if name.endswith("tails")]
        layered |= {"inverse_tail_df": tails[0]} if tails else {}
        means = {name: x.mean(axis=2) if x.ndim == 3 else x for name, x in layered.items()}
        return {"log_likelihood": self.log_likelihood, **means}


class Diagnostics(NamedTuple):
    r_hat: dict[str, float]
    within_chains: float  # the mean adjusted Rand index of two draws
    between_chains: float

    @property
    def partitions_agree(self) -> bool:
        return self.between_chains >= self.within_chains - _LARGEST_DISAGREEMENT

    @property
    def converged(self) -> bool:
        return self.partitions_agree and max(self.r_hat.values()) < _LARGEST_R_HAT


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
    parameters, (labels, statistics, counts), value = fetch(
        (state.parameters, state.partition, state.log_likelihood)
    )
    labels = np.moveaxis(labels.astype(np.uint8), 0, -2).reshape(*labels.shape[1:-1], -1)
    return Draws(parameters, statistics, counts, labels[..., place], value)


def stack(chains: Sequence[Sequence[Draws]]) -> Draws:
    flat = itertools.chain.from_iterable(chains)
    return jax.tree.map(lambda *parts: np.reshape(parts, (len(chains), -1, *parts[0].shape)), *flat)


def _r_hat(trace: NDArray, resolution: float) -> float:
    """Split R-hat. Differences within `resolution` do not count against the chains."""
    wobble = resolution * np.resize([1, -1], trace.shape[1])
    return float(split_gelman_rubin(trace + wobble))


def diagnose(draws: Draws) -> Diagnostics:
    labels = draws.labels if draws.labels.ndim == 4 else draws.labels[:, :, None]
    n_chains, n_draws, n_times, n_rows = labels.shape
    # A panel's log-likelihood drifts slowly with the rare clusters of all its times together.
    nats = (1e-2 if draws.labels.ndim == 4 else 1e-4) * n_times * n_rows
    resolutions = {"n_clusters": 0.5, "log_likelihood": nats, "inverse_tail_df": 0.02}
    r_hat = {name: _r_hat(trace, resolutions.get(name, 1e-9)) for name, trace in draws.traces().items()}

    labels = labels[..., :: -(-n_times // _TIMES_COMPARED), :: -(-n_rows // _ROWS_COMPARED)]
    agreement = np.zeros((n_chains, n_chains))
    for one, other in np.ndindex(agreement.shape):
        early = np.linspace(0, n_draws // 2 - 1, 8).astype(int)
        agreement[one, other] = paired_adjusted_rand(
            labels[one, early], labels[other, early + n_draws // 2]
        ).mean()
    within = float(np.diag(agreement).mean())
    return Diagnostics(
        r_hat, within, float(agreement[~np.eye(n_chains, dtype=bool)].mean()) if n_chains > 1 else within
    )
