"""Keep patient data out of Prefect, which stores the message of every exception."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect import Task, runtime, task
from prefect.cache_policies import NO_CACHE

from vitrail.errors import Unavailable, VitrailError
from vitrail.files import write_bytes
from vitrail.project.access import flow_run
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready
from vitrail.team.turns import turn

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def vitrail_task(work: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    # DVC is the only cache.
    return task(cache_policy=NO_CACHE, persist_result=False, task_run_name=work.__name__)(work)


class TaskFailed(Exception):
    """Names a task and the type of its error. The error, `original`, stays in this process."""

    original: Exception | None = None

    @property
    def passing(self) -> bool:
        return isinstance(self.original, Unavailable)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # Prefect pickles a failed flow's exception to disk


def masked(name: str, work: Callable[[], Result], project: Project | None = None) -> Result:
    try:
        return work()
    except Exception as error:
        original = error
    # Raised out here, so that the original is not attached as its context.
    known = isinstance(original, VitrailError)
    details = f"{original}\n" if known else "".join(traceback.format_exception(original))
    if project:
        with suppress(OSError, VitrailError):  # a full disk must not hide the error that it caused
            make_ready(project)  # the data area must be hidden from git first
            write_bytes(project.artifact("last-error.txt"), details.encode(errors="replace"))
    # An outage's message names a service, and never a patient.
    if isinstance(original, Unavailable) or (known and not project):
        failure = TaskFailed(f"`{name}` stopped: {original}")
    else:
        cause = isinstance(original, OSError) and original.errno and os.strerror(original.errno)
        failure = TaskFailed(
            f"`{name}` stopped with {cause or type(original).__name__}. The details may name "
            "patients, so they are in the project's artifacts/last-error.txt."
        )
    failure.original = original
    raise failure


def guarded(name: str, folder: str | Path, work: Callable[[Project], Result]) -> Result:
    project = Project.at(folder)
    token = flow_run.set(flow_run.get() or runtime.flow_run.root_flow_run_id)
    try:
        return masked(name, lambda: work(project), project)
    finally:
        flow_run.reset(token)


@contextmanager
def in_turn(folder: str | Path) -> Iterator[None]:
    """For a flow, so that no other run comes between its steps."""
    with ExitStack() as stack:
        guarded("turn", folder, lambda project: stack.enter_context(turn(project)))
        stack.callback(
            flow_run.reset, flow_run.set(flow_run.get() or runtime.flow_run.root_flow_run_id)
        )
        yield
