"""Independent pieces of work on several threads. Compiled code and NumPy both release the interpreter."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bmmjax.numerics.devices import current_device, own_devices
from bmmjax.numerics.runtime import double_precision, worker_count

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
    pool = ThreadPoolExecutor(max(worker_count(device), len(own_devices())))
    try:
        return list(pool.map(run, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
