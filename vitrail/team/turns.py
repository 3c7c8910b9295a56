"""One run of a project at a time, on all machines. The others wait."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready, require_state
from vitrail.team.sharing import catch_up

log = logging.getLogger(__name__)

_held: set[tuple[Project, int]] = set()


@contextmanager
def turn(project: Project, pulling: bool = True) -> Iterator[None]:
    """Turns may be nested. The lock ends with its process, so a killed run leaves none."""
    if (own := (project, threading.get_ident())) in _held:
        yield
        return
    make_ready(project)
    require_state(project)
    with database.run_lock(project) as try_lock:
        if not try_lock():
            log.info("Another run of this project is at work. Waiting for it.")
            while not try_lock():
                time.sleep(0.5)
        _held.add(own)
        try:
            if pulling:
                catch_up(project)
            yield
        finally:
            _held.remove(own)
