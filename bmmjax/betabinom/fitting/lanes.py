"""Run any number of fitting problems through one compiled shape."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.packing import pack, unpack
from bmmjax.betabinom.coordinates import Pads, box
from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.fitting import descent
from bmmjax.betabinom.fitting.descent import Optimizer
from bmmjax.betabinom.objective import Strips

# A call returns after about this many pairs per lane, so that Ctrl-C is heard.
_ROWS_PER_CALL = 20_000

# A step, with its set-up, costs about as much as this many rows of pairs.
_STEP_IN_ROWS = 12

T = TypeVar("T")


class Engine(NamedTuple):
    """What is compiled in, and when a problem is finished."""

    n_components: int
    lanes: int
    capacity: int  # pairs in the store
    optimizer: Optimizer
    max_steps: int
    cancelled: threading.Event


class Store(NamedTuple):
    """Count pairs on the device."""

    pairs: jax.Array
    first: NDArray  # of each series
    lengths: NDArray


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


def upload(levels: Sequence[CountPairs], capacity: int) -> list[Store]:
    """Put several versions of the same series on the device, in one array."""
    # On a CPU, JAX adopts an aligned array without a copy, and untouched pages cost nothing.
    raw = np.zeros(3 * capacity + 8)
    padded = raw[-raw.ctypes.data % 64 // 8 :][: 3 * capacity].reshape(capacity, 3)
    firsts = np.cumsum([0, *(len(pairs.frequency) for pairs in levels)])
    for pairs, first, last in zip(levels, firsts[:-1], firsts[1:], strict=True):
        np.stack(pairs[:3], axis=1, out=padded[first:last])
    on_device = jax.device_put(padded, may_alias=True)
    return [
        Store(on_device, pairs.offsets[:-1] + first, pairs.lengths)
        for pairs, first in zip(levels, firsts, strict=False)
    ]


def _plan_call(lengths: NDArray, lanes: int) -> tuple[int, int]:
    """How many of these problems, longest first, to run together, and the rows of a strip."""
    lengths = np.maximum(lengths[:lanes], 1)
    to_fit_all = lengths.sum() / lanes * np.array([1.05, 1.15, 1.3, 1.6])
    rows = np.ceil([*(lengths[0] / np.array([1, 1.4, 2, 3, 4, 6])), lengths[-1], *to_fit_all])
    counts = (np.cumsum(np.ceil(lengths / rows[:, None]), axis=1) <= lanes).sum(axis=1)
    pairs = np.append(0, np.cumsum(lengths))[counts]
    best = np.argmax(pairs / (rows + _STEP_IN_ROWS))
    return int(counts[best]), int(rows[best])


def cut_strips(first: NDArray, lengths: NDArray, rows: int, lanes: int) -> Strips:
    shares = -(-lengths // rows)
    problem = np.repeat(np.arange(len(lengths)), shares)
    skipped = rows * (np.arange(len(problem)) - (np.cumsum(shares) - shares)[problem])
    strips = np.zeros((3, lanes), np.int32)
    strips[0] = lanes - 1
    strips[:, : len(problem)] = (
        problem,
        first[problem] + skipped,
        np.minimum(rows, lengths[problem] - skipped),
    )
    return Strips(*strips)


def maximise(engine: Engine, store: Store, pads: Pads, problems: Problems, overdispersed: bool) -> Solutions:
    """Climb from every starting point to an optimum. `pads` has one column per series."""
    series, sizes, point, lower, upper, tolerance = problems
    progress = descent.start(np.clip(point, lower, upper), engine.optimizer)
    climbs = descent.Climbs(progress, lower, upper, tolerance, sizes, *take((pads, box(pads)), series))
    table, first, lengths = np.ascontiguousarray(pack(climbs)), store.first[series], store.lengths[series]

    def run(chosen: NDArray, rows: int) -> None:
        if engine.cancelled.is_set():
            raise CancelledError
        # Sharing the lanes out again is only worth a pause when there is work to share.
        work = lengths[chosen].sum()
        pause_at = int(len(chosen) * (0 if work < 512 else 0.25 if work < 2048 else 0.6))
        call = descent.Call(len(chosen), engine.max_steps, 1 + _ROWS_PER_CALL // rows, pause_at)
        plan = np.concatenate(
            [[overdispersed, *call], *cut_strips(first[chosen], lengths[chosen], rows, engine.lanes)]
        )
        packed = table[chosen.take(np.arange(engine.lanes), mode="clip")]
        result = np.asarray(descent.descend(packed, plan, store.pairs, engine.optimizer, len(point)))
        table[chosen, : result.shape[1]] = result[: len(chosen)]

    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        done = 0
        while done < len(waiting):
            count, rows = _plan_call(lengths[waiting[done : done + engine.lanes]], engine.lanes)
            run(waiting[done : done + count], rows)
            done += count
        progress = unpack(table, progress)
        waiting = waiting[descent.is_unfinished(progress, tolerance, engine.max_steps)[waiting]]
    converged = (progress.gain <= tolerance) & np.isfinite(progress.best_value)
    return Solutions(progress.best_point, -progress.best_value, progress.details, converged, progress.steps)
