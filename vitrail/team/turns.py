"""One run of a project at a time, on all machines. The others wait."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from vitrail.backends.dvc import kept_open
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.project.setup import require_ready
from vitrail.team.sharing import catch_up

log = logging.getLogger(__name__)


class _Turn:
    def __init__(self) -> None:
        self._lock = ExitStack()
        self._try_lock: Callable[[], bool] | None = None

    def hold(self, project: Project, pulling: bool) -> None:
        if self._try_lock:
            self._try_lock()  # fails if the server has dropped the lock meanwhile
            return
        require_ready(project)
        with ExitStack() as lock:
            if not (try_lock := lock.enter_context(database.run_lock(project)))():
                log.info("Another run of this project is at work. Waiting for it.")
                while not try_lock():
                    time.sleep(0.5)
            if pulling:
                catch_up(project)
            self._lock, self._try_lock = lock.pop_all(), try_lock

    def release(self) -> None:
        self._try_lock = None
        self._lock.close()


_held: dict[tuple[Project, int], _Turn] = {}


@contextmanager
def turn(project: Project, pulling: bool = True) -> Iterator[None]:
    """Turns may be nested. The lock ends with its process, so a killed run leaves none."""
    outermost = (key := (project, threading.get_ident())) not in _held
    try:
        _held.setdefault(key, _Turn()).hold(project, pulling)
        with kept_open():
            yield
    finally:
        if outermost:
            _held.pop(key).release()


def give_way() -> None:
    """Before a retry, which then queues anew, even inside an outer turn."""
    for (_, thread), own in list(_held.items()):
        if thread == threading.get_ident():
            own.release()
