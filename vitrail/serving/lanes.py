"""Threads that each take whatever waits as one batch."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

Job = TypeVar("Job")

# Under load, the next job is seldom further off, and a batch of one costs twice as much a job.
_LINGER_SECONDS = 0.003


@contextmanager
def lanes(
    count: int, work: Callable[[list[Job]], None], most: Callable[[], int]
) -> Iterator[queue.SimpleQueue[Job]]:
    """A lone job never waits. What is in the queue when the block ends is still done."""
    waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
    closing, busy = threading.Event(), list[None]()

    def run() -> None:
        while not (closing.is_set() and waiting.empty()):
            batch = []
            with suppress(queue.Empty):
                batch.append(waiting.get(timeout=0.2))
                while len(batch) < most():
                    batch.append(waiting.get(block=bool(busy), timeout=_LINGER_SECONDS))
            if batch:
                busy.append(None)
                work(batch)
                busy.pop()

    threads = [threading.Thread(target=run, name="lane", daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield waiting
    finally:
        closing.set()
        for thread in threads:
            thread.join()
