"""An order-preserving parallel map with a bounded number of pending items."""

import itertools
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def iter_batches[A](items: Iterable[A], batch_size: int) -> Iterator[list[A]]:
    return map(list, itertools.batched(items, batch_size))


def map_in_order[A, B](
    function: Callable[[A], B], items: Iterable[A], worker_count: int, use_processes: bool = False
) -> Iterator[B]:
    """Map `function` over `items` in a pool, and yield the results in input order.

    Threads suit kernels that release the GIL. Set `use_processes` for pure Python functions.
    """
    return (
        map(function, items)
        if worker_count == 1
        else _map_in_pool(function, iter(items), worker_count, use_processes)
    )


def _map_in_pool[A, B](
    function: Callable[[A], B], items: Iterator[A], worker_count: int, use_processes: bool
) -> Iterator[B]:
    first_items = list(itertools.islice(items, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    with (
        ProcessPoolExecutor(worker_count, context)
        if use_processes
        else ThreadPoolExecutor(worker_count) as pool
    ):
        futures: deque[Future[B]] = deque()
        for item in itertools.chain(first_items, items):
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
