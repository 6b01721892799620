"""A short name for data and settings, which changes when any of them does."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np


def _parts(value: Any) -> Iterator[bytes | memoryview]:
    if hasattr(value, "__array__") and np.ndim(value):
        array = np.ascontiguousarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield array.reshape(-1).view(np.uint8).data
    elif isinstance(value, list | tuple):
        yield f"{type(value).__name__}{len(value)}".encode()
        for part in value:
            yield from _parts(part)
    elif hasattr(value, "indptr"):  # a compressed sparse matrix
        yield from _parts((value.shape, value.indptr, value.indices, value.data))
    elif hasattr(value, "__dict__"):
        yield from _parts((type(value).__name__, *vars(value).items()))
    else:
        yield f"{value!r};".encode()


def fingerprint(value: Any) -> str:
    """Of arrays, plain values, and sequences and objects that hold only such."""
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(part)
    return digest.hexdigest()
