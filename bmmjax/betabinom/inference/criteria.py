"""Information criteria, and the choice of a model by BIC. NumPy only."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.results import Components, Fits, Model


class Criteria(NamedTuple):
    """Lower is better."""

    aic: NDArray
    bic: NDArray
    icl: NDArray


def criteria(model: Model, fits: Fits) -> Criteria:
    deviance = -2 * fits.log_likelihood
    # With fewer than two observations ln N would make further parameters free.
    bic = deviance + model.n_parameters * np.log(np.maximum(fits.observations, 2))
    return Criteria(deviance + 2 * model.n_parameters, bic, bic + 2 * fits.entropy)


def _pad(fits: Fits, n_components: int) -> Fits:
    """Append empty copies of the last component."""
    width = ((0, 0), (0, n_components - fits.boundary.shape[1]))
    weights, alpha, beta = fits.components
    components = Components(np.pad(weights, width), np.pad(alpha, width, "edge"), np.pad(beta, width, "edge"))
    return fits._replace(components=components, boundary=np.pad(fits.boundary, width))


def choose_by_bic(fitted: Mapping[Model, Fits]) -> tuple[NDArray, Fits]:
    """Each series' best model, as a position in `fitted`, and its fit, as wide as the largest chosen."""
    if len(fitted) == 1:
        (only,) = fitted.values()
        return np.zeros(len(only.converged), int), only
    choice = np.argmin([criteria(model, fits).bic for model, fits in fitted.items()], axis=0)
    used, among_used = np.unique(choice, return_inverse=True)
    chosen = [list(fitted.items())[position] for position in used]
    width = max(model.n_components for model, _ in chosen)
    padded = (_pad(fits, width) for _, fits in chosen)
    return choice, jax.tree.map(lambda *parts: np.stack(parts)[among_used, np.arange(len(choice))], *padded)
