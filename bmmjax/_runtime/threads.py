"""Independent pieces of work on several threads. Compiled code and NumPy both release the interpreter."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from bmmjax._runtime.devices import current_device, double_precision, local_devices


def worker_count(device: jax.Device) -> int:
    """Threads that keep `device` busy: one a core, or enough to prepare data while an accelerator runs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8 if device.platform == "cpu" else 4)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. SciPy's LAPACK, which JAX calls, must be among them."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


def one_blas_thread() -> contextlib.AbstractContextManager:
    """For work on small matrices that already has the cores busy."""
    return _thread_pools().limit(limits=1, user_api="blas")


Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item, in float64 on the caller's device. An error or Ctrl-C ends it at once."""
    device = current_device()

    def run(item: Item) -> Result:
        with double_precision(device):
            return work(item)

    if len(items) < 2:
        return list(map(run, items))
    pool = ThreadPoolExecutor(max(worker_count(device), len(local_devices())))
    try:
        return list(pool.map(run, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
