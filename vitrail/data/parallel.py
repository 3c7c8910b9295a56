"""Work through many files on all cores, in order, with few results in memory."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from vitrail.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_SECONDS, _MOST_IN_BATCH = 0.02, 32


def map_files(
    label: str, work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Batches are sized by time: small files spare the hand-overs, and volumes spare memory."""

    def run(batch: Sequence[Item]) -> tuple[list[Result], float]:
        started = time.perf_counter()
        return list(map(work, batch)), (time.perf_counter() - started) / len(batch)

    workers, handed_out, size = min(16, os.cpu_count() or 1), 0, 1
    pending: deque[Future[tuple[list[Result], float]]] = deque()
    with ThreadPoolExecutor(workers) as pool, progress(label, len(items)) as bar:
        while pending or handed_out < len(items):
            while len(pending) < 2 * workers and handed_out < len(items):
                pending.append(pool.submit(run, items[handed_out : handed_out + size]))
                handed_out += size
            results, seconds = pending.popleft().result()
            size = max(1, min(int(_BATCH_SECONDS / (seconds + 1e-9)), 2 * size, _MOST_IN_BATCH))
            bar.update(len(results))
            yield from results
