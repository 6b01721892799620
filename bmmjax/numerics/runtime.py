"""Settings of the JAX runtime: precision and threads."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator

import jax
from threadpoolctl import ThreadpoolController

from bmmjax.numerics.devices import current_device


def worker_count(device: jax.Device) -> int:
    """Threads that keep `device` busy: one a core, or enough to prepare data while an accelerator runs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8 if device.platform == "cpu" else 4)


@contextlib.contextmanager
def double_precision(device: jax.Device | None = None) -> Iterator[None]:
    """Compute in float64 in this thread alone, whatever the caller's settings."""
    with (
        jax.enable_x64(True),
        jax.default_device(device or current_device()),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. SciPy's LAPACK, which JAX calls, must be among them."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager:
    """For work on small matrices that already has the cores busy."""
    return _thread_pools().limit(limits=1, user_api="blas")
