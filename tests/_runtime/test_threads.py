import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from bmmjax._runtime import threads


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("order_of_ending", [(0, 1), (1, 0)])
def test_overlapping_fits_leave_blas_as_they_found_it(order_of_ending):
    threads._thread_pools()
    if (before := blas_threads()) <= {1}:
        pytest.skip("BLAS has one thread here")
    fits = [threads.one_blas_thread() for _ in range(2)]
    # Both threads outlive their fits, as those of a pool do.
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for thread, fit in zip((first, second), fits, strict=True):
            thread.submit(fit.__enter__).result()
        assert first.submit(blas_threads).result() == {1}
        for number in order_of_ending:
            (first, second)[number].submit(fits[number].__exit__, None, None, None).result()
        assert blas_threads() == first.submit(blas_threads).result() == before
    with threads.one_blas_thread():
        assert blas_threads() == {1}


def test_nested_parallel_work_starts_no_more_threads():
    def outer(_):
        return threading.get_ident(), set(threads.in_parallel(lambda _: threading.get_ident(), range(4)))

    for worker, inner_workers in threads.in_parallel(outer, range(3)):
        assert inner_workers == {worker} != {threading.get_ident()}
    ((caller, workers),) = threads.in_parallel(outer, range(1))
    assert caller not in workers
