"""The sizes that a loaded model states must be those of the arrays that came with it.

Predictions allocate by these numbers, so a file could otherwise ask for any amount of memory.
"""

from collections.abc import Callable, Iterator
from typing import Any

from bmmjax.betabinom.count_options import MAX_COMPONENTS

Pairs = Iterator[tuple[Any, Any]]


def _count_mixture(model: Any) -> Pairs:
    series = model._series
    yield model.n_components_, len(model.weights_)
    yield series.model.n_components, len(model.weights_)
    yield {part.shape for part in series.components}, {(1, len(model.weights_))}
    yield series.cells.offsets.tolist(), [0, len(series.cells.trials)]
    yield len(model.weights_) <= MAX_COMPONENTS, True


def _kernel(kernel: Any, encoding: Any) -> Pairs:
    parts = getattr(kernel, "parts", [kernel])
    yield sum(getattr(part, "columns", 0) for part in parts), len(encoding.centre)
    yield min(part.width for part in parts) > 0, True
    yield [n for part in parts for n in getattr(part, "levels", ())], list(map(len, encoding.levels.values()))


def _run(run: Any, encoding: Any) -> Pairs:
    yield from _kernel(run.sampler.kernel, encoding)
    yield run.sampler.n_components, run.draws.counts.shape[-1]
    yield run.draws.labels.dtype, "uint8"


def _table_mixture(model: Any) -> Pairs:
    yield from _run(model._run, model._encoding)
    yield model._run.sampler.prior.n_groups, model._run.draws.counts.shape[-2]
    yield model.n_components_, model._run.sampler.n_components
    yield model._terms.statistics.shape, (len(model._terms.draw), model._run.sampler.kernel.n_features)


def _clustering(model: Any) -> Pairs:
    yield from _table_mixture(model)
    yield model.n_clusters_, model._shares.shape[1]
    yield model.n_clusters_, model.labels_.max() + 1


def _classifier(model: Any) -> Pairs:
    _, density, members = model._classifier
    n_classes = len(model.classes_)
    yield len(model._sums.sizes), n_classes * model.n_components_
    yield model._components.max() < len(model._sums.sizes), True
    for part in filter(None, [density and density.mixtures, members and members.smooth]):
        yield from _kernel(part.kernel, model._encoding)
        yield part.mass.shape[1], n_classes


def _panel(model: Any) -> Pairs:
    yield from _run(model._run, model._encoding.columns)
    yield from _kernel(model._chains.kernel, model._encoding.columns)
    yield max(names.max() for names in model._names) < sum(map(len, model._names)), True
    yield model.labels_.to_numpy().max() < sum(map(len, model._names)), True


_STATED_AND_FOUND: dict[str, Callable[[Any], Pairs]] = {
    "beta-binomial mixture": _count_mixture,
    "mixture fits": lambda fits: iter([(len(fits.names), len(fits.weights))]),
    "dp mixture": _clustering,
    "dp mixture regressor": _table_mixture,
    "dp mixture classifier": _classifier,
    "dynamic clustering": _panel,
}


def check_sizes(name: str, model: Any) -> None:
    for stated, found in _STATED_AND_FOUND[name](model):
        if stated != found:
            raise ValueError(f"it states {stated!r:.40} where its arrays have {found!r:.40}")
