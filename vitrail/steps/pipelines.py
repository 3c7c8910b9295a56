"""What surrounds a pipeline's run: its overrides, what sets it off, and what is told of it."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass

from vitrail.errors import InputError, VitrailError
from vitrail.files import Json, json_bytes, write_if_changed
from vitrail.monitoring.alerts import post
from vitrail.problem.config import load_config
from vitrail.problem.pipelines import Pipeline, load_pipelines
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.steps.prepare import own_inventory
from vitrail.steps.runner import StepReport
from vitrail.team.services import MLFLOW_UI
from vitrail.text import metric_name, with_interval

log = logging.getLogger(__name__)


def check_overrides(project: Project, name: str, pipeline: Pipeline) -> None:
    load_config(project.params, {})
    try:
        load_config(project.params, pipeline.params)
    except InputError as error:
        faults = " ".join(line.partition(": ")[2] for line in str(error).splitlines())
        raise InputError(f"{project.pipelines}: pipelines.{name}.params: {faults}") from None


def use_overrides(project: Project, pipeline: Pipeline) -> None:
    """They hold until another pipeline runs, so that commands see the outputs' settings."""
    write_if_changed(project.overrides, json_bytes(pipeline.params))


def data_state(project: Project) -> str:
    """A digest that changes when a scan would find anything new."""
    pipelines, digest = load_pipelines(project.pipelines).pipelines.values(), hashlib.sha256()
    waiting = [own.params for own in pipelines if "new_data" in own.triggers] or [{}]
    configs = [load_config(project.params, params) for params in waiting]
    for config in {own.data.model_dump_json(): own for own in configs}.values():
        files = own_inventory(project, config.data, config.kind).files()
        digest.update(b"".join(files.values()))
    return digest.hexdigest()


def alert_state(project: Project) -> str:
    """The number of the newest entry that raised an alert which is still open, if any."""
    ledger = read_ledger(project)
    alerts = (own for own in ledger.alerts if own["kind"] != "access")  # a stranger can raise those
    return str(max((ledger.raised[own["id"]]["number"] for own in alerts), default=""))


def is_news(project: Project, event: str, state: str) -> bool:
    with database.transaction(project) as connection:
        return bool(state) and database.read_setting(connection, f"announced {event}") != state


def mark_told(project: Project, event: str, state: str) -> None:
    with database.transaction(project) as connection:
        database.write_setting(connection, f"announced {event}", state)


@dataclass(frozen=True)
class Ending:
    """How a run ended, in words with no patient data."""

    event: str  # done, promotion, refusal or crash
    message: str
    version: int | None = None  # that it judged


def tell(problem: str, name: str, pipeline: Pipeline, ending: Ending, flow_run: str | None) -> None:
    if ending.event in pipeline.notify:
        body: Json = {
            "problem": problem,
            "pipeline": name,
            "event": ending.event,
            "flow_run": flow_run,
        }
        try:
            post(body, f"{problem}, {name}: {ending.message}")
        except VitrailError as error:
            log.warning("%s", error)


def summary(project: Project, steps: Sequence[StepReport], ending: Ending) -> str:
    """In Markdown."""
    lines = [ending.message, "", "| Step | | Seconds |", "|---|---|---|"]
    lines += [f"| {step.name} | {step.status} | {step.seconds:.1f} |" for step in steps]
    if ending.version:
        ledger = read_ledger(project)
        judged, place = ledger.judgements[ending.version], ledger.models[ending.version]["mlflow"]
        lines += ["", "| Test metric | With its 95% interval |", "|---|---|"]
        lines += [f"| {metric_name(m['name'])} | {with_interval(m)} |" for m in judged["metrics"]]
        lines += ["", *dict.fromkeys(f"- {g['name']}: {g['verdict']}" for g in judged["gates"]), ""]
        address = os.environ.get(MLFLOW_UI) or os.environ.get("MLFLOW_TRACKING_URI", "")
        run = f"MLflow run {place['run']}"
        if address.startswith("http") and "@" not in address:
            page = f"#/experiments/{place['experiment']}/runs/{place['run']}"
            run = f"[{run}]({address.rstrip('/')}/{page})"
        lines.append(run)
    return "\n".join(lines)
