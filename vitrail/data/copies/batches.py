"""Work on arrays in pieces that fit a core's cache, on all cores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vitrail.data.parallel import cores

BATCH = 64  # pictures
Arrays = Sequence[NDArray[Any]]


@contextmanager
def workers() -> Iterator[Executor]:
    # The matrices are too small for BLAS's own threads, which would only compete with these.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(4, cores())) as pool:
        yield pool


def pieces(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def joined(results: Iterable[Arrays]) -> list[NDArray[Any]]:
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def in_batches(pool: Executor, work: Callable[..., Arrays], *arrays: NDArray[Any]) -> Arrays:
    """What `work(*arrays)` would give. The arrays must not be empty."""
    return joined(
        pool.map(lambda part: work(*(a[part] for a in arrays)), pieces(len(arrays[0]), BATCH))
    )
