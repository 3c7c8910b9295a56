"""Who read or exported the project's patient data."""

import getpass
import logging
import os
from contextvars import ContextVar

from vitrail.errors import VitrailError
from vitrail.project.chain import ACCESSES, next_entry
from vitrail.project.layout import Project

log = logging.getLogger(__name__)

USER = "VITRAIL_USER"
flow_run: ContextVar[str | None] = ContextVar("flow_run", default=None)  # Prefect's id


def current_user() -> str:
    """As the machine knows them. Only an approver's key proves a name."""
    try:
        return os.environ.get(USER, "").strip() or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"


def note_access(project: Project, action: str, required: bool = True, **details: object) -> None:
    """Before the data is touched. `details` are counts, versions and pseudonyms.

    Unless `required`, the work goes on if the entry cannot be made, as on a read-only project.
    """
    event = {"action": action, "user": current_user(), "flow_run": flow_run.get(), **details}
    try:
        while not ACCESSES.add(project, next_entry(ACCESSES.last(project), event)):
            pass
    except (OSError, VitrailError) as error:
        if required:
            raise
        log.warning("This access is not logged. %s", error)
