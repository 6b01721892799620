"""What the processes of a distributed job tell each other. A lone process hears only itself."""

import json
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from numpy.typing import NDArray

from bmmjax._runtime.devices import is_distributed
from bmmjax._runtime.fingerprints import fingerprint


def position() -> int:
    return jax.process_index() if is_distributed() else 0


def _exchange(content: bytes) -> list[bytes]:
    with jax.enable_x64(True):
        sizes = np.ravel(process_allgather(np.int64(len(content))))
        filled = process_allgather(np.frombuffer(content.ljust(int(sizes.max()) + 1), np.uint8))
    return [part[:size].tobytes() for part, size in zip(filled, sizes, strict=True)]


def gather(value: Any) -> list[Any]:
    """Every process's `value`, which must be JSON's kind of value."""
    return list(map(json.loads, _exchange(json.dumps(value).encode()))) if is_distributed() else [value]


def concatenate(array: NDArray) -> NDArray:
    """Every process's array, joined along the first axis."""
    if not is_distributed():
        return array
    parts = zip(_exchange(array.tobytes()), gather([array.dtype.str, array.shape]), strict=True)
    return np.concatenate([np.frombuffer(content, dtype).reshape(shape) for content, (dtype, shape) in parts])


def local_part(n_local: int) -> slice:
    """Where this process's items lie among all processes' items."""
    first = sum(gather(n_local)[: position()])
    return slice(first, first + n_local)


def fetch(tree: Any) -> Any:
    """JAX arrays as NumPy arrays, with the parts that other processes hold."""
    if not is_distributed():
        return jax.device_get(tree)
    return jax.tree.map(
        lambda x: np.asarray(x) if x.is_fully_replicated else process_allgather(x, tiled=True), tree
    )


def check_shards(data: Any, settings: Any) -> None:
    """Copies of one table would count its rows several times, and other settings would hang the job."""
    if not is_distributed():
        return
    shards, choices = zip(*gather([fingerprint(data), fingerprint(settings)]), strict=True)
    if len(set(choices)) > 1:
        raise ValueError(
            "The processes have different settings or columns. Give each the same, with a fixed random_state."
        )
    if len(set(shards)) < len(shards):
        raise ValueError(
            "Two processes were given the same data. With device='distributed', give each its own part."
        )
