"""The components of a mixture's draws, pooled. Together they are its posterior predictive distribution."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bmmjax._numerics.arrays import AnyArray
from bmmjax._numerics.shapes import bucket
from bmmjax.mixtures.draws import Draws, Run

COMPONENTS_PER_CALL = 128
MOST_DRAWS, _FEWEST_DRAWS = 400, 40
_COMPONENTS, _COMPONENTS_OF_MANY_ROWS, _MANY_ROWS = 2048, 480, 5000
_LEAST_LOG_WEIGHT = -14

POOLED, NEW_GROUP = -2, -1
"""Two positions after the fitted groups: the training rows together, and a group that was not among them."""


class Components(NamedTuple):
    """The components run along the first axis. With `statistics`, a kernel integrates the atoms out."""

    atoms: dict[str, AnyArray]
    statistics: AnyArray
    hyper: dict[str, AnyArray]
    log_weights: AnyArray  # (components, groups)

    def in_batches(self, size: int = COMPONENTS_PER_CALL) -> list["Components"]:
        """Batches of one size. Copies of the first components, without weight, fill up the last."""
        count = len(self.log_weights)
        filled = np.resize(np.arange(count), -(-count // size) * size)
        batches = [
            jax.tree.map(lambda x, chosen=chosen: x[chosen], self) for chosen in filled.reshape(-1, size)
        ]
        batches[-1].log_weights[(count - 1) % size + 1 :] = -np.inf
        return batches


class PredictiveMixture(NamedTuple):
    """Each draw's occupied components, and one empty component with the weight of all its empty ones."""

    components: Components
    draw: NDArray  # of each component, among those that are `thinned`
    label: NDArray


def thinned(run: Run) -> Draws:
    """The draws that predictions use. Where each has many clusters or rows, fewer are enough."""
    clusters = np.count_nonzero(run.draws.counts.sum(axis=-2), axis=-1).mean() + 1
    wanted = _COMPONENTS if run.draws.labels.shape[-1] < _MANY_ROWS else _COMPONENTS_OF_MANY_ROWS
    return run.draws.flat(int(np.clip(wanted / clusters, _FEWEST_DRAWS, MOST_DRAWS)))


def group_log_weights(run: Run, draws: Draws) -> NDArray:
    """(draws, K, groups + 2)."""
    _, _, state, log_weights = draws.parameters
    sizes = draws.counts.sum(axis=-1, keepdims=True)
    pooled = logsumexp(log_weights, 1, sizes / sizes.sum(axis=1, keepdims=True))
    new = run.sampler.prior.new_group_log_weights(state, log_weights)
    return np.concatenate([log_weights, pooled[:, None], np.asarray(new)[:, None]], axis=1).swapaxes(1, 2)


def predictive_mixture(run: Run) -> PredictiveMixture:
    draws = thinned(run)
    is_empty, log_weights = draws.counts.sum(axis=1) == 0, group_log_weights(run, draws)
    spare = logsumexp(np.where(is_empty[..., None], log_weights, -1e30), axis=1, keepdims=True)
    log_weights = np.where(is_empty[..., None], spare, log_weights) - np.log(len(is_empty))
    draw, label = np.nonzero(~is_empty | (is_empty.cumsum(axis=1) == 1))
    atoms, statistics = jax.tree.map(lambda x: x[draw, label], (draws.parameters.atoms, draws.statistics))
    hyper = {name: np.asarray(values)[draw] for name, values in draws.parameters.hyper.items()}
    return PredictiveMixture(Components(atoms, statistics, hyper, log_weights[draw, label]), draw, label)


def drawn_components(run: Run, draws: Draws) -> tuple[Components, int]:
    """Equally many components of each draw, with their atoms as drawn, and how many that is.

    Most components of a draw have no rows and no weight to speak of, and are left out.
    """
    log_weights = group_log_weights(run, draws)
    matters = (log_weights.max(axis=2) > _LEAST_LOG_WEIGHT) | (draws.counts.sum(axis=1) > 0)
    labels = np.argsort(~matters, axis=1, kind="stable")[:, : bucket(matters.sum(axis=1).max(), 8)]
    chosen = np.arange(len(labels)).repeat(labels.shape[1]), labels.ravel()
    atoms = {name: values[chosen] for name, values in draws.parameters.atoms.items()}
    return Components(atoms, None, {}, log_weights[chosen]), labels.shape[1]
