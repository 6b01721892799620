"""Run any number of fitting problems through one compiled shape."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax.betabinom.cells import Cells
from bmmjax.betabinom.coordinates import Pads, box
from bmmjax.betabinom.descent import Goal, Optimizer, Progress, descend, is_unfinished, state_shapes
from bmmjax.betabinom.objective import Batch, Strips

# A call returns after about this many cells a lane, so that Ctrl-C is heard.
_ROWS_A_CALL = 20_000

STATS = []
T = TypeVar("T")


class Engine(NamedTuple):
    """What is compiled in, and when a problem is finished."""

    n_components: int
    lanes: int
    capacity: int  # cells in the store
    optimizer: Optimizer
    max_steps: int


class Store(NamedTuple):
    """Cells on the device."""

    cells: jax.Array
    offsets: NDArray


class Problems(NamedTuple):
    """Starting points, and the series, box and tolerance of each. The last axis runs over problems."""

    series: NDArray
    sizes: NDArray
    point: NDArray
    lower: NDArray
    upper: NDArray
    tolerance: NDArray


class Solutions(NamedTuple):
    point: NDArray
    value: NDArray  # the log-likelihood without the binomial coefficients
    entropy: NDArray
    converged: NDArray
    steps: NDArray


def take(tree: T, index: NDArray) -> T:
    """Select problems from every array of `tree`."""
    return jax.tree.map(lambda x: x.take(index, axis=-1), tree)


def upload(cells: Cells, capacity: int) -> Store:
    padded = np.zeros((3, capacity))
    for row, values in zip(padded, cells[:3], strict=True):
        row[: len(values)] = values
    return Store(jax.device_put(padded), cells.offsets)


def _groups(lengths: NDArray, lanes: int) -> Iterator[slice]:
    """Cut problems, longest first, into calls. Uneven ones leave spare lanes to share the long ones."""
    start = 0
    while start < len(lengths):
        last = min(start + lanes, len(lengths)) - 1
        size = lanes if lengths[last] >= 0.7 * lengths[start] else lanes // 2
        yield slice(start, start + size)
        start += size


def _cut_strips(first: NDArray, lengths: NDArray, lanes: int) -> Strips:
    """Share the lanes among problems, so that the longest strip is about as short as it can be."""
    shortest = max(1, -(-lengths.sum() // lanes))
    options = np.append(np.ceil(shortest * np.array([1, 1.1, 1.25, 1.5, 2, 3])), lengths.max(initial=1))
    needed = np.ceil(lengths / options[:, None]).astype(np.int64)
    choice = np.argmin(np.where(needed.sum(axis=1) <= lanes, options, np.inf))
    rows, shares = int(options[choice]), needed[choice]

    strips = np.zeros((3, lanes), np.int32)
    strips[0] = lanes - 1
    owner = np.repeat(np.arange(len(lengths)), shares)
    skipped = rows * (np.arange(len(owner)) - (np.cumsum(shares) - shares)[owner])
    strips[:, : len(owner)] = owner, first[owner] + skipped, np.minimum(rows, lengths[owner] - skipped)
    return Strips(*strips)


def _fresh(point: NDArray, optimizer: Optimizer) -> Progress:
    count = point.shape[1]
    state = jax.tree.map(
        lambda x: np.zeros((*x.shape[:-1], count), x.dtype), state_shapes(optimizer, len(point))
    )
    best_value, gain = np.full((2, count), np.inf)
    return Progress(point.copy(), state, point.copy(), best_value, np.zeros(count), gain, np.zeros(count, int))


def maximise(engine: Engine, store: Store, pads: Pads, problems: Problems, overdispersed: bool) -> Solutions:
    """Climb from every starting point to an optimum. `pads` has one column a series."""
    progress = _fresh(np.clip(problems.point, problems.lower, problems.upper), engine.optimizer)
    first, lengths = store.offsets[problems.series], np.diff(store.offsets)[problems.series]
    limits = box(pads)

    def run(chosen: NDArray, is_last: bool) -> None:
        strips = _cut_strips(first[chosen], lengths[chosen], engine.lanes)
        filled = np.append(chosen, np.full(engine.lanes - len(chosen), chosen[0]))
        lane_progress, lane = take((progress, problems), filled)
        lane_progress.gain[len(chosen) :] = 0
        batch = Batch(store.cells, strips, *take((pads, limits), lane.series), lane.sizes, overdispersed)
        rows = max(1, int(strips.length.max()))
        pause_at = 0 if is_last and rows < 4 else len(chosen) // 2
        goal = Goal(lane.lower, lane.upper, lane.tolerance, engine.max_steps, 1 + _ROWS_A_CALL // rows, pause_at)
        result = descend(lane_progress, batch, goal, engine.optimizer)
        it=int((np.asarray(result.steps)-lane_progress.steps).max());STATS.append((it,it*rows*engine.lanes,((np.asarray(result.steps)-lane_progress.steps)[:len(chosen)]*lengths[chosen]).sum()))
        for whole, part in zip(jax.tree.leaves(progress), jax.tree.leaves(result), strict=True):
            whole[..., chosen] = np.asarray(part)[..., : len(chosen)]

    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        for group in _groups(lengths[waiting], engine.lanes):
            run(waiting[group], len(waiting) <= engine.lanes)
        waiting = waiting[is_unfinished(progress, problems.tolerance, engine.max_steps)[waiting]]
    converged = (progress.gain <= problems.tolerance) & np.isfinite(progress.best_value)
    return Solutions(progress.best_point, -progress.best_value, progress.entropy, converged, progress.steps)
