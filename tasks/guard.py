"""Keep patient data out of Prefect, which stores the message of every exception."""

import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from prefect import runtime, task
from prefect.cache_policies import NO_CACHE

from vitrail.errors import VitrailError
from vitrail.files import write_bytes
from vitrail.project.access import flow_run
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready

Result = TypeVar("Result")

# DVC is the only cache.
vitrail_task = task(cache_policy=NO_CACHE, persist_result=False)


class TaskFailed(Exception):
    """Names a task and the type of its error. The error, `original`, stays in this process."""

    original: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # Prefect pickles a failed flow's exception to disk


def guarded(name: str, folder: str | Path, work: Callable[[Project], Result]) -> Result:
    project = Project.at(folder)
    token = flow_run.set(runtime.flow_run.root_flow_run_id if runtime.flow_run.id else None)
    try:
        return work(project)
    except Exception as error:
        original = error
    finally:
        flow_run.reset(token)
    # Raised out here, so that the original is not attached as its context.
    known = isinstance(original, VitrailError)
    details = f"{original}\n" if known else "".join(traceback.format_exception(original))
    with suppress(OSError, VitrailError):  # a full disk must not hide the error that it caused
        make_ready(project)  # the data area must be hidden from git first
        write_bytes(project.artifact("last-error.txt"), details.encode(errors="replace"))
    failure = TaskFailed(
        f"`{name}` stopped with {type(original).__name__}. The details may name patients, so they "
        "are in the project's artifacts/last-error.txt."
    )
    failure.original = original
    raise failure
