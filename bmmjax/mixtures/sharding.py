"""A sampler's rows on the job's devices. With several, each takes an equal run of the blocks."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from bmmjax._numerics import shards
from bmmjax._numerics.shapes import padded
from bmmjax._runtime import processes
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import job_devices, local_devices
from bmmjax.dynamic import gibbs as panel_gibbs
from bmmjax.dynamic.panel import Panel
from bmmjax.mixtures import gibbs, warm_up
from bmmjax.mixtures.draws import Sampler
from bmmjax.mixtures.gibbs import State
from bmmjax.mixtures.partition import Partition
from bmmjax.mixtures.rows import Rows

_SHARED, _BY_BLOCK = PartitionSpec(), PartitionSpec(shards.AXIS)
_PARTITION = Partition._make([_BY_BLOCK, _SHARED, _SHARED])
_STATE: Any = State._make([_SHARED, _SHARED, _SHARED, _PARTITION, _BY_BLOCK, _SHARED])


def _layout(kind: Any) -> Any:
    return kind._make(_SHARED if name in ("variance", "place") else _BY_BLOCK for name in kind._fields)


def _evened(rows: Any) -> Any:
    """With padding that gives every device, in every process, blocks of one number and size."""
    n_devices = len(local_devices())
    if len(set(processes.gather(n_devices))) > 1:
        raise ValueError("The processes have different numbers of devices. Give each the same number.")
    each, size = np.max(processes.gather([-(-len(rows.valid) // n_devices), rows.valid.shape[1]]), axis=0)
    block, row = np.divmod(rows.place, rows.valid.shape[1])
    wider = rows._make(
        padded(x, each * n_devices, *x.shape[1:-1], size) if spec == _BY_BLOCK else x
        for spec, x in zip(_layout(type(rows)), rows, strict=True)
    )
    return wider._replace(place=block * size + row)


@functools.cache
def _sharded(step: Any, sampler: Sampler, mesh: Mesh, layout: tuple[Any, ...]) -> Any:
    body = functools.partial(step.__wrapped__, sampler=sampler)
    mapped = jax.shard_map(body, mesh=mesh, in_specs=layout, out_specs=_STATE, check_vma=False)
    return jax.jit(mapped, compiler_options=SHORT_LOOP_OPTIONS)


class Spread:
    """Labels and states on the host are those of all processes' rows."""

    def __init__(self, rows: Rows | Panel) -> None:
        devices = job_devices()
        self.steps: Any = panel_gibbs if isinstance(rows, Panel) else gibbs
        self.mesh = Mesh(devices, (shards.AXIS,)) if len(devices) > 1 else None
        self.own = rows if self.mesh is None else _evened(rows)
        first = processes.position() * self.own.valid.size
        self.place = processes.concatenate(first + self.own.place[: self.own.valid.sum()])
        self.layout, whole = _layout(type(rows)), self.own._replace(place=None)
        self.rows = jax.device_put(whole) if self.mesh is None else self._put(whole, self.layout, is_own=True)

    def _put(self, tree: Any, layout: Any, is_own: bool = False) -> Any:
        def put(spec: PartitionSpec, x: NDArray) -> jax.Array:
            assert self.mesh is not None
            sharding = NamedSharding(self.mesh, spec)
            return jax.make_array_from_process_local_data(sharding, x, None if is_own else x.shape)

        return jax.tree.map(lambda spec, part: jax.tree.map(functools.partial(put, spec), part), layout, tree)

    def initial_labels(self, generator: np.random.Generator, n_clusters: int) -> NDArray:
        start: Any = panel_gibbs.initial_labels if isinstance(self.own, Panel) else warm_up.initial_labels
        return processes.concatenate(start(generator, self.own, n_clusters, processes.concatenate))

    def init(self, seed: int, labels: NDArray, sampler: Sampler) -> State:
        if self.mesh is None:
            return self.steps.init(jax.random.key(seed), labels, self.rows, sampler)
        program = _sharded(self.steps.init, sampler, self.mesh, (_SHARED, _BY_BLOCK, self.layout))
        return program(jax.random.key(seed), self._put(labels, _BY_BLOCK), self.rows)

    def advance(self, state: State, n_sweeps: int, tuning: int, sampler: Sampler) -> State:
        if self.mesh is None:
            return self.steps.advance(state, self.rows, n_sweeps, tuning, sampler)
        program = _sharded(self.steps.advance, sampler, self.mesh, (_STATE, self.layout, _SHARED, _SHARED))
        return program(state, self.rows, n_sweeps, tuning)

    def to_host(self, state: State) -> State:
        return processes.fetch(state._replace(key=jax.random.key_data(state.key)))

    def from_host(self, state: State) -> State:
        placed = jax.device_put(state) if self.mesh is None else self._put(state, _STATE)
        return placed._replace(key=jax.random.wrap_key_data(placed.key))
