"""Information criteria, and the search for the model with the lowest BIC."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import bucket
from bmmjax._runtime import processes
from bmmjax.betabinom.fitting.blocks import SeriesSource, Settings, fit_blocks
from bmmjax.betabinom.fitting.search import Effort, Search
from bmmjax.betabinom.fitting.workspace import Workspace
from bmmjax.betabinom.results import Components, Fits, Model

# BIC often rises for one size and falls again, when a broad component stands in for several narrow ones.
_PATIENCE = 2
# Up to this many series, compiling a program takes longer than running one with components to spare.
_SERIES_PER_COMPILATION = 100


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


class Selection(NamedTuple):
    """Each series' model and its fit. Smaller models are padded with empty components."""

    n_components: NDArray
    overdispersed: NDArray
    fits: Fits

    @staticmethod
    def of(model: Model, fits: Fits) -> "Selection":
        """The same model for every series."""
        n_series = len(fits.converged)
        return Selection(np.full(n_series, model.n_components), np.full(n_series, model.overdispersed), fits)


def _compiled_size(size: int, n_series: int, limit: int) -> int:
    """The number of components for which to compile the program that fits `size` of them."""
    return min(limit, bucket(size, 4) if n_series <= _SERIES_PER_COMPILATION else max(size, 1 + _PATIENCE))


def _select_in_block(space: Workspace, largest: Model, effort: Effort) -> Selection:
    search, limit = Search(space, effort), largest.n_components
    best = Selection.of(largest, Fits.empty(space.n_series, limit))
    lowest, active = np.full(space.n_series, np.inf), np.arange(space.n_series)
    latest = np.full((2, space.n_series), np.inf)  # each family's BIC at the last size
    for size in range(1, limit + 1):
        is_promising = np.zeros(len(active), bool)
        for model in largest.nested(size):
            fits = search.fit(model)
            bic = criteria(model, fits).bic
            is_better = (bic < lowest[active]) | np.isinf(lowest[active])
            winners = active[is_better]
            lowest[winners] = bic[is_better]
            found = Selection.of(model, _pad(fits, limit))
            for kept, new in zip(jax.tree.leaves(best), jax.tree.leaves(found), strict=True):
                kept[winners] = new[is_better]
            family = int(model.overdispersed)
            is_promising |= bic - (latest[family, active] - bic) < lowest[active]
            latest[family, active] = bic
        going_on = np.flatnonzero(is_promising | (best.n_components[active] > size - _PATIENCE))
        if len(going_on) == 0 or size == limit:
            break
        active, compiled = active[going_on], search.space.engine.n_components
        if size == compiled:
            compiled = _compiled_size(size + 1, len(active), limit)
        search.restrict(going_on, compiled)
    return best


def select_by_bic(source: SeriesSource, largest: Model, settings: Settings) -> Selection:
    """Each series' model of lowest BIC, among those that `largest` contains.

    Components are added one at a time. A series stops when two sizes in a row have not lowered its BIC,
    unless one family would take the lead by repeating its last improvement.
    """
    first_size = _compiled_size(1, len(source.listed_sizes), largest.n_components)
    select = functools.partial(_select_in_block, largest=largest)
    layout = Selection.of(largest, Fits.empty(0, 1))
    sizes, overdispersed, fits = fit_blocks(select, source, first_size, settings, ("auto", largest), layout)
    width = int(max(processes.gather(int(sizes.max()))))  # every process must return the same shape
    fits = fits._replace(components=fits.components.first(width), boundary=fits.boundary[:, :width])
    return Selection(sizes, overdispersed, fits)
