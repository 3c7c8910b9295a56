"""Work through many files on all cores, in order, with few results in memory."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from vitrail.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
Timed = tuple[list[Any], float]  # results, and the seconds that each took
Batch = Callable[[int, int], Timed]

_BATCH_SECONDS, _MOST_IN_BATCH = 0.02, 64
_WORTH_SHARING = 0.1  # seconds of work
_inherited: list[Batch] = []


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_files(
    label: str, work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`work` may run in another process, so it can only answer through its result."""

    def batch(start: int, size: int) -> Timed:
        started = time.perf_counter()
        results = [work(item) for item in items[start : start + size]]
        return results, (time.perf_counter() - started) / len(results)

    with progress(label, len(items)) as bar:
        for results in _batches(batch, len(items)):
            bar.update(len(results))
            yield from results


def _batches(batch: Batch, count: int) -> Iterator[list[Any]]:
    """Batches are sized by time: small files spare the hand-overs, and volumes spare memory."""

    def sized(seconds: float, size: int) -> int:
        return max(1, min(int(_BATCH_SECONDS / (seconds + 1e-9)), 4 * size, _MOST_IN_BATCH))

    workers, at, size, seconds = min(16, cores()), 0, 1, 0.0
    # The first file pays for imports, so the second shows what the rest will cost.
    while at < count and (at < 2 or workers == 1 or seconds * (count - at) < _WORTH_SHARING):
        results, seconds = batch(at, size)
        at, size = at + size, sized(seconds, size)
        yield results
    if at >= count:
        return
    pending: deque[Future[Timed]] = deque()
    pool, task = _pool(workers, batch)
    with pool:
        while pending or at < count:
            while len(pending) < 2 * workers and at < count:
                pending.append(pool.submit(task, at, size))
                at += size
            results, seconds = pending.popleft().result()
            size = sized(seconds, size)
            yield results


def _pool(workers: int, batch: Batch) -> tuple[Executor, Batch]:
    """Small images are mostly Python, which threads cannot share out. Forking starts at once."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers), batch
    context = multiprocessing.get_context("fork")
    return ProcessPoolExecutor(workers, context, partial(_start_worker, batch)), _run_inherited


def _start_worker(batch: Batch) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    _inherited.append(batch)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_inherited(start: int, size: int) -> Timed:
    return _inherited[-1](start, size)
