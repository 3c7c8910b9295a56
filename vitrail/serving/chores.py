"""Work that a server repeats in the background."""

import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vitrail.errors import VitrailError

log = logging.getLogger(__name__)


def fault_of(error: Exception) -> str:
    """For a log. A library's message may quote a header or a URL, so its place stands for it."""
    if isinstance(error, VitrailError):
        return str(error)
    cause = error.strerror if isinstance(error, OSError) and error.errno else None
    places = [
        f"{Path(f.filename).name}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)
    ]
    return cause or f"{type(error).__name__} at {' > '.join(places[-3:])}"


@contextmanager
def chore(name: str, work: Callable[[], object], seconds: float) -> Iterator[None]:
    """A fault is logged once, and the work is tried again."""
    stop = threading.Event()

    def repeat() -> None:
        last = ""
        while not stop.is_set():
            try:
                work()
                last = ""
            except Exception as error:
                if (fault := fault_of(error)) != last:
                    log.error("%s failed, and will be tried again: %s", name, last := fault)
            stop.wait(seconds)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
