"""Independent pieces of work on several threads. Compiled code and NumPy both release the interpreter."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from bmmjax._runtime.devices import current_device, double_precision, local_devices

_this_thread = threading.local()
_limiting_blas = threading.Lock()


def worker_count(device: jax.Device) -> int:
    """Threads that keep `device` busy: one per core, or enough to prepare data while an accelerator runs."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 8 if device.platform == "cpu" else 4)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding the libraries takes milliseconds. SciPy's LAPACK, which JAX calls, must be among them."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For work on small matrices that already has the cores busy.

    The limit may hold for the whole process, and threadpoolctl lets only the thread that set it lift it. So
    where fits overlap, the first one sets it and lifts it, and the others leave it alone.
    """
    with contextlib.ExitStack() as stack:
        if _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        yield


Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item, in float64 on the caller's device. An error or Ctrl-C ends it at once.

    A call from within such work runs on the caller's thread, since the cores are already busy.
    """
    device = current_device()

    def run(item: Item) -> Result:
        with double_precision(device):
            return work(item)

    if len(items) < 2 or getattr(_this_thread, "is_worker", False):
        return list(map(run, items))
    n_workers = max(worker_count(device), len(local_devices()))
    pool = ThreadPoolExecutor(n_workers, initializer=lambda: setattr(_this_thread, "is_worker", True))
    try:
        return list(pool.map(run, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
