"""Work through many files on all cores, in order, with few results in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from vitrail.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_files(
    label: str, work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    workers = min(16, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool, progress(label, len(items)) as bar:
        for start in range(0, len(items), 32 * workers):
            for result in pool.map(work, items[start : start + 32 * workers]):
                bar.update()
                yield result
