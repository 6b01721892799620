"""A sampler's rows on the job's devices. With several, each takes an equal run of the blocks."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from bmmjax._numerics import shards
from bmmjax._numerics.shapes import padded
from bmmjax._runtime import processes
from bmmjax._runtime.devices import local_devices
from bmmjax.mixtures.gibbs import Sampler, State
from bmmjax.mixtures.partition import Partition

_SHARED, _BY_BLOCK = PartitionSpec(), PartitionSpec(shards.AXIS)
_PARTITION = Partition._make([_BY_BLOCK, _SHARED, _SHARED])
_STATE: Any = State._make([_SHARED, _SHARED, _SHARED, _PARTITION, _BY_BLOCK, _SHARED])


def _layout(rows: Any) -> Any:
    is_by_row = np.ndim(getattr(rows, "rounding_variance", 0)) > 2
    shared = ("position",) if is_by_row else ("position", "rounding_variance")
    return rows._make(_SHARED if name in shared else _BY_BLOCK for name in rows._fields)


def _evened(rows: Any) -> Any:
    """With padding that gives every device, in every process, blocks of one number and size."""
    n_devices = len(local_devices())
    if len(set(processes.gather(n_devices))) > 1:
        raise ValueError("The processes have different numbers of devices. Give each the same number.")
    each, size = np.max(processes.gather([-(-len(rows.valid) // n_devices), rows.valid.shape[1]]), axis=0)
    block, row = np.divmod(rows.position, rows.valid.shape[1])
    wider = rows._make(
        padded(x, each * n_devices, *x.shape[1:-1], size) if spec == _BY_BLOCK and x is not None else x
        for spec, x in zip(_layout(rows), rows, strict=True)
    )
    return wider._replace(position=block * size + row)


@functools.cache
def _program(step: Any, options: tuple[Any, ...], mesh: Mesh | None, layout: tuple[Any, ...]) -> Any:
    """A sampler's method, compiled. The sampler is an argument, so that equal ones share the program."""

    @functools.wraps(step)
    def run(sampler: Sampler, *arguments: Any) -> State:
        body = functools.partial(step, sampler)
        if mesh is not None:
            body = jax.shard_map(body, mesh=mesh, in_specs=layout, out_specs=_STATE, check_vma=False)
        return body(*arguments)

    return jax.jit(run, static_argnums=0, compiler_options=dict(options))


class ShardedRows:
    """`Rows` or a `Panel` on some devices. Labels and states on the host are those of all processes' rows."""

    def __init__(self, rows: Any, devices: Sequence[jax.Device]) -> None:
        self.mesh = Mesh(devices, (shards.AXIS,)) if len(devices) > 1 else None
        self.local = rows if self.mesh is None else _evened(rows)
        first = processes.position() * self.local.valid.size
        self.position = processes.concatenate(first + self.local.position)
        self.layout = _layout(rows)
        self.rows = self._put(self.local._replace(position=None), self.layout, is_local=True)

    def _put(self, tree: Any, layout: Any, is_local: bool = False) -> Any:
        if (mesh := self.mesh) is None:
            return jax.device_put(tree)

        def put(spec: PartitionSpec, x: NDArray) -> jax.Array:
            sharding = NamedSharding(mesh, spec)
            return jax.make_array_from_process_local_data(sharding, x, None if is_local else x.shape)

        return jax.tree.map(lambda spec, part: jax.tree.map(functools.partial(put, spec), part), layout, tree)

    def init(self, sampler: Sampler, seed: int, labels: NDArray) -> State:
        program = _program(type(sampler).init, (), self.mesh, (_SHARED, _BY_BLOCK, self.layout))
        return program(sampler, jax.random.key(seed), self._put(labels, _BY_BLOCK), self.rows)

    def advance(self, sampler: Sampler, state: State, n_sweeps: int, n_tuning: int) -> State:
        options = tuple(sampler.compiler_options.items())
        program = _program(type(sampler).advance, options, self.mesh, (_STATE, self.layout, _SHARED, _SHARED))
        return jax.block_until_ready(program(sampler, state, self.rows, n_sweeps, n_tuning))

    def to_host(self, state: State) -> State:
        return processes.fetch(state._replace(key=jax.random.key_data(state.key)))

    def from_host(self, state: State) -> State:
        placed = self._put(state, _STATE)
        return placed._replace(key=jax.random.wrap_key_data(placed.key))
