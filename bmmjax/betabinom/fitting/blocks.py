"""Cut many series into blocks that bound the memory, and work on the blocks in parallel."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import bucket
from bmmjax._runtime import processes
from bmmjax._runtime.checkpoints import Checkpoint
from bmmjax._runtime.devices import double_precision, local_devices, on_accelerator
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import in_parallel
from bmmjax.betabinom.count_pairs import Block
from bmmjax.betabinom.fitting.descent import Optimizer
from bmmjax.betabinom.fitting.lanes import Engine
from bmmjax.betabinom.fitting.search import Effort, fit_models
from bmmjax.betabinom.fitting.workspace import Workspace
from bmmjax.betabinom.results import Fits, Model

Result = TypeVar("Result")

# Sizes for a CPU, chosen so that a row of lanes stays in its cache. An accelerator takes more.
_SMALL_LANES, _SMALL_CAPACITY = 64, 1 << 15
_LANES, _CAPACITY, _BLOCK_SERIES, _BLOCK_LISTED = 256, 1 << 22, 8192, 1 << 17
_ACCELERATOR_FACTOR = 32
FEW_SERIES = 16


class SeriesSource(Protocol):
    """Series of counts that can be read a range at a time."""

    @property
    def listed_sizes(self) -> NDArray:
        """An upper bound on each series' listed pairs."""

    @property
    def zero_width(self) -> int:
        """The number of pairs that hold a series' implicit zeros."""

    def block(self, first: int, last: int) -> Block: ...


class Settings(NamedTuple):
    """The user's choices. None means the default."""

    optimizer: Optimizer = None
    n_starts: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    seed: int = 0
    progress: bool | None = False
    as_batch: bool = False  # treat even a few series as part of a large batch
    checkpoint: Any = None


def block_edges(source: SeriesSource) -> NDArray:
    """Where blocks begin and end. They are of about equal cost, and the same on any number of cores."""
    listed, n_devices = source.listed_sizes, len(local_devices())
    cost = np.maximum(listed / _BLOCK_LISTED, 2.5 * (listed + source.zero_width) / _CAPACITY)
    total = np.cumsum(np.maximum(cost, 1 / _BLOCK_SERIES)) / (_ACCELERATOR_FACTOR if on_accelerator() else 1)
    step = max(2, n_devices)
    count = n_devices if total[-1] < 0.1 else step * int(np.ceil(total[-1] / step))
    inner = np.searchsorted(total, total[-1] * np.arange(1, count) / count, side="right")
    return np.unique([0, *inner, len(listed)])


def _is_few(n_series: int, settings: Settings) -> bool:
    return n_series <= FEW_SERIES and not settings.as_batch


def _make_engine(
    block: Block, n_series: int, n_components: int, settings: Settings, cancelled: threading.Event
) -> Engine:
    # Each coarser level at most adds half as much again.
    pairs = 7 * (len(block.listed.frequency) + block.zero_counts.size) // 4 + 1
    if pairs <= _SMALL_CAPACITY and _is_few(n_series, settings):
        lanes, capacity = _SMALL_LANES, _SMALL_CAPACITY
    else:
        lanes, capacity = _LANES, bucket(pairs + 1, _CAPACITY)
    if on_accelerator():  # a row of lanes costs it a launch of each kernel, however long the row is
        lanes *= _ACCELERATOR_FACTOR * (8 if capacity > _CAPACITY else 1)
    max_steps = settings.max_iter or (300 if settings.optimizer is None else 5000)
    return Engine(n_components, lanes, capacity, settings.optimizer, max_steps, cancelled)


def choose_effort(n_series: int, settings: Settings) -> Effort:
    """A few series can afford a more thorough search than a vocabulary."""
    is_few = _is_few(n_series, settings)
    tolerance = settings.tol or (1e-8 if is_few and settings.optimizer is None else 1e-6)
    return Effort(settings.n_starts, 12 if is_few else 0, max(tolerance, 2e-5), tolerance, settings.seed)


def map_workspaces(
    work: Callable[[Workspace], Result],
    source: SeriesSource,
    n_components: int,
    settings: Settings,
    remember: Callable[[int, Callable[[], Result]], Result] = lambda _, compute: compute(),
) -> Result:
    """Call `work` on every block, and join the arrays that it returns. The devices take blocks in turn.

    `remember` gets each block's number and the way to compute its result, which it may know already.
    """
    devices, edges, cancelled = local_devices(), block_edges(source), threading.Event()

    def compute(number: int) -> Result:
        with double_precision(devices[number % len(devices)]):
            block = source.block(*edges[number : number + 2])
            engine = _make_engine(block, edges[-1], n_components, settings, cancelled)
            return work(Workspace(block, engine))

    def run(number: int) -> Result:
        result = remember(number, lambda: compute(number))
        advance(edges[number + 1] - edges[number])
        return result

    with progress_bar("Fitting", edges[-1], settings.progress) as advance:
        try:
            parts = in_parallel(run, range(len(edges) - 1))
        finally:
            cancelled.set()
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def fit_blocks(
    fit: Callable[..., Result],
    source: SeriesSource,
    n_components: int,
    settings: Settings,
    description: Any,
    layout: Result,
) -> Result:
    """`map_workspaces` for a search, with the checkpoint that `settings` asks for.

    `description` tells this job from others in a checkpoint, and `layout` has the structure of a result.
    """
    work = functools.partial(fit, effort=choose_effort(len(source.listed_sizes), settings))
    if settings.checkpoint is None:
        return map_workspaces(work, source, n_components, settings)
    if settings.optimizer is not None:
        raise ValueError("A checkpoint cannot tell one optimizer from another. Drop one of the two options.")
    choices = description, settings._replace(progress=None, checkpoint=None), block_edges(source)
    checkpoint, process = Checkpoint(settings.checkpoint, source, choices), processes.position()

    def remember(number: int, compute: Callable[[], Result]) -> Result:
        name = f"series-{process}-{number}"
        if (stored := checkpoint.load(name)) is not None:
            return jax.tree.unflatten(jax.tree.structure(layout), stored)
        checkpoint.save(name, jax.tree.leaves(result := compute()))
        return result

    return map_workspaces(work, source, n_components, settings, remember)


def fit_series(source: SeriesSource, models: Sequence[Model], settings: Settings) -> dict[Model, Fits]:
    """Fit every model to every series."""
    fit, largest = functools.partial(fit_models, models=models), max(model.n_components for model in models)
    layout = [Fits.empty(0, 1)] * len(models)
    return dict(zip(models, fit_blocks(fit, source, largest, settings, models, layout), strict=True))
