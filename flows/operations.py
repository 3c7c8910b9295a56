"""After release: watch the champion, and replace it."""

from dataclasses import dataclass
from typing import Literal

from prefect import flow

from vitrail import tasks
from vitrail.files import Json
from vitrail.flows.roadmap import roadmap
from vitrail.monitoring.performance import ON_LABELS
from vitrail.problem.pipelines import load_pipeline
from vitrail.steps.pipelines import use_overrides
from vitrail.steps.release import Outcome
from vitrail.tasks.guard import guarded, in_turn

Action = Literal["nothing", "retrain", "rollback"]


@dataclass(frozen=True)
class Watched:
    alerts: list[Json]
    rolled_back: bool
    retrained: Outcome | None


@flow(flow_run_name="retrain", persist_result=False)
def retrain(project: str = ".") -> Outcome | None:
    """The roadmap on the grown data. If nothing has grown or changed, nothing is trained."""
    with in_turn(project):
        tasks.fetch(project)
        return roadmap(project)


@flow(flow_run_name="monitor", persist_result=False)
def monitor(
    project: str = ".",
    on_drift: Action = "nothing",
    on_performance: Action = "nothing",
    retraining: str | None = None,
) -> Watched:
    """Is it still right? `retraining` names the pipeline whose overrides a retraining takes."""
    alerts = tasks.monitor(project)
    if any(own["kind"] != "access" for own in alerts):
        tasks.announce(project, "drift_alert")
    # No other model would mend files that cannot be read, or callers that are refused.
    about_it = [own for own in alerts if own["kind"] not in ("missing", "labels", "access")]
    actions = {a["id"]: on_performance if a["kind"] in ON_LABELS else on_drift for a in about_it}
    grave = [id_ for id_, action in actions.items() if action == "rollback"]
    rolled_back = bool(grave) and tasks.roll_back(project, grave)
    if "retrain" not in actions.values():
        return Watched(alerts, rolled_back, None)
    with in_turn(project):
        if retraining:
            guarded(
                "overrides",
                project,
                lambda own: use_overrides(own, load_pipeline(own.pipelines, retraining)),
            )
        return Watched(alerts, rolled_back, retrain(project))
