"""The sizes that a loaded model states must be those of the arrays that came with it.

Predictions allocate by these numbers, so a file could otherwise ask for any amount of memory.
"""

from collections.abc import Callable, Iterator
from typing import Any

Pairs = Iterator[tuple[Any, Any]]


def _count_mixture(model: Any) -> Pairs:
    series = model._series
    yield model.n_components_, len(model.weights_)
    yield series.model.n_components, len(model.weights_)
    yield {part.shape for part in series.components}, {(1, len(model.weights_))}
    yield series.cells.offsets.tolist(), [0, len(series.cells.trials)]
    yield len(model.weights_) <= 16, True


def _run(run: Any) -> Pairs:
    yield run.sampler.kernel.n_features, run.draws.statistics.shape[-1]
    yield run.sampler.n_components, run.draws.counts.shape[-1]
    yield run.sampler.prior.n_groups, run.draws.counts.shape[-2]
    yield run.draws.labels.dtype, "uint8"


def _table_mixture(model: Any) -> Pairs:
    yield from _run(model._run)
    yield model._run.sampler.kernel.width, len(model._encoding.used)
    yield model.n_components_, model._run.sampler.n_components
    yield model._terms.statistics.shape, (len(model._terms.draw), model._run.sampler.kernel.n_features)


def _clustering(model: Any) -> Pairs:
    yield from _table_mixture(model)
    yield model.n_clusters_, model._shares.shape[1]
    yield model.n_clusters_, model.labels_.max() + 1


_STATED_AND_FOUND: dict[str, Callable[[Any], Pairs]] = {
    "beta-binomial mixture": _count_mixture,
    "mixture fits": lambda fits: iter([(len(fits.names), len(fits.weights))]),
    "dp mixture": _clustering,
    "dp mixture regressor": _table_mixture,
}


def check_sizes(name: str, model: Any) -> None:
    for stated, found in _STATED_AND_FOUND[name](model):
        if stated != found:
            raise ValueError(f"it states {stated!r:.40} where its arrays have {found!r:.40}")
