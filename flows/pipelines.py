"""The flows that deployments run: a pipeline of pipelines.yaml, and the look-out for new data."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from prefect import flow, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from vitrail import tasks
from vitrail.errors import VitrailError
from vitrail.flows.operations import Watched, monitor, retrain
from vitrail.flows.roadmap import roadmap
from vitrail.problem.config import load_config
from vitrail.problem.pipelines import Pipeline, load_pipeline
from vitrail.project.layout import Project
from vitrail.steps import pipelines
from vitrail.steps.checks import DataRejected
from vitrail.steps.pipelines import Ending
from vitrail.steps.release import Outcome
from vitrail.steps.runner import journal
from vitrail.tasks.guard import guarded, in_turn, masked
from vitrail.team.checkouts import checkout
from vitrail.team.turns import give_way
from vitrail.text import counted

log = logging.getLogger(__name__)


def _opened(project: str, name: str, project_id: str) -> tuple[Project, Pipeline, str]:
    opened = masked("checkout", lambda: checkout(project, project_id))

    def settings(own: Project) -> tuple[Project, Pipeline, str]:
        found = load_pipeline(own.pipelines, name)
        pipelines.check_overrides(own, name, found)
        return own, found, load_config(own.params, {}).problem.name

    return guarded("settings", opened.root, settings)


def _on_crashed(flow: Any, flow_run: Any, state: Any) -> None:
    """Its process is gone, so the worker tells of it."""
    with suppress(tasks.TaskFailed):
        _, own, problem = _opened(**flow_run.parameters)
        ending = Ending("crash", "Its process was killed or lost. Nothing was promoted by halves.")
        pipelines.tell(problem, flow_run.parameters["name"], own, ending, str(flow_run.id))


@flow(name="vitrail", flow_run_name="{name}", persist_result=False, on_crashed=[_on_crashed])
def pipeline(project: str = ".", name: str = "roadmap", project_id: str = "") -> State[Any]:
    """It ends as `Refused` if a gate says no, and as `Blocked` if a check on the data does."""
    result: Any
    opened, own, problem = None, Pipeline(flow="roadmap"), "A project"
    with journal() as steps:
        try:
            opened, own, problem = _with_retries(own, lambda: _opened(project, name, project_id))
            result = _with_retries(own, lambda: _attempt(opened, name, own))
            ending = _ending(result)
        except (tasks.TaskFailed, TimeoutError) as error:
            result, ending = error, _failure(error, own)
    pipelines.tell(problem, name, own, ending, runtime.flow_run.id)
    if opened:
        with suppress(VitrailError):
            create_markdown_artifact(pipelines.summary(opened, steps, ending), description=name)
    refused, failed = ending.event == "refusal", isinstance(result, Exception)
    title = {(True, True): "Blocked", (True, False): "Refused"}.get((refused, failed))
    named: dict[str, Any] = {"name": title} if title else {}
    return (Failed if failed else Completed)(message=ending.message, data=result, **named)


def _attempt(project: Project, name: str, own: Pipeline) -> Outcome | Watched | None:
    folder, seconds = str(project.root), own.timeout_minutes and 60 * own.timeout_minutes
    if own.flow == "monitor":  # which takes no turn, unless it comes to retrain
        actions: tuple[Any, Any] = own.on_alert.drift, own.on_alert.performance
        return monitor.with_options(timeout_seconds=seconds)(folder, *actions, name)
    with in_turn(folder):
        guarded("overrides", folder, lambda opened: pipelines.use_overrides(opened, own))
        if own.flow == "retrain":
            return retrain.with_options(timeout_seconds=seconds)(folder)
        until: Any = own.until
        return roadmap.with_options(timeout_seconds=seconds)(folder, until)


def _with_retries(own: Pipeline, attempt: Callable[[], Any]) -> Any:
    """Only a passing fault is tried again. Finished steps are kept, so a retry costs little."""
    for number in range(own.retries):
        try:
            return attempt()
        except tasks.TaskFailed as failure:
            if not failure.passing:
                raise
            wait = own.retry_seconds * 2**number
            get_run_logger().warning("%s Trying again in %g s.", failure, wait)
            log.warning("%s Trying again in %g s.", failure.original, wait)
            give_way()
            time.sleep(wait)
    return attempt()


def _ending(result: Outcome | Watched | None) -> Ending:
    if isinstance(result, Watched):
        later = _ending(result.retrained) if result.retrained else Ending("done", "")
        alerts = (
            f"{counted(len(result.alerts), 'open alert')}.{' Rolled back.' * result.rolled_back}"
        )
        return replace(later, message=f"{alerts} {later.message}".strip())
    if result is None:
        return Ending("done", "Done.")
    version, champion = result.candidate, f"The champion is {result.champion or 'none'}."
    if result.promoted:
        return Ending("promotion", f"Version {version} is promoted to champion.", version)
    if result.accepted:
        return Ending(
            "done", f"Version {version} has what it needs of its gates. {champion}", version
        )
    return Ending(
        "refusal", f"The gates said no to version {version}: {result.verdict}. {champion}", version
    )


def _failure(error: Exception, own: Pipeline) -> Ending:
    if isinstance(error, TimeoutError):
        return Ending("crash", f"It was stopped after {own.timeout_minutes:g} minutes.")
    said_no = isinstance(getattr(error, "original", None), DataRejected)
    return Ending("refusal" if said_no else "crash", str(error))


@flow(name="vitrail new data", persist_result=False)
def look_for_data(project: str = ".", project_id: str = "") -> bool:
    """Sets off the pipelines that have the trigger `new_data`, once for each change."""
    folder = masked("checkout", lambda: checkout(project, project_id)).root
    tasks.fetch(folder)
    return tasks.announce(folder, "new_data")
