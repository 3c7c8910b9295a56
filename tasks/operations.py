"""Tasks for a model in use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from prefect.events import emit_event

from vitrail.files import Json
from vitrail.project.key import project_id
from vitrail.project.layout import Project
from vitrail.project.setup import make_ready
from vitrail.release import promotion
from vitrail.release.ledger import read_ledger
from vitrail.steps import fetch as fetching
from vitrail.steps import monitor as monitoring
from vitrail.steps import pipelines
from vitrail.steps.card import refresh_cards
from vitrail.tasks.guard import guarded, vitrail_task


@vitrail_task
def monitor(project: str | Path, source: str | Path | None = None) -> list[Json]:
    """Look at served traffic, or at a folder or a manifest. Returns the open alerts on it."""

    def work(opened: Project) -> list[Json]:
        if source is None:
            result = monitoring.watch_traffic(opened)
        else:
            monitoring.record_alerts(opened, result := monitoring.check_batch(opened, Path(source)))
        monitoring.pass_on_alerts(opened)
        found = {alert["id"] for alert in result["alerts"]}
        # As the ledger has them, which is without cell values.
        return [alert for alert in read_ledger(opened).alerts if alert["id"] in found]

    return guarded("monitor", project, work)


@vitrail_task
def fetch(project: str | Path) -> int:
    """Bring hospital.cohort up to date, if params.yaml has one. Returns the number of new files."""
    return guarded("fetch", project, lambda p: fetching.has_cohort(p) and fetching.fetch(p)["new"])


@vitrail_task
def roll_back(project: str | Path, alert_ids: Sequence[str]) -> bool:
    """Restore the champion's predecessor, if there is one and these alerts are of this term."""

    def work(opened: Project) -> bool:
        if done := promotion.roll_back_on_alerts(opened, alert_ids):
            refresh_cards(opened, None)
        return done

    return guarded("roll_back", project, work)


def resource_of(project: Project) -> str:
    return f"vitrail.project.{project_id(project)}"


@vitrail_task
def announce(project: str | Path, event: Literal["new_data", "drift_alert"]) -> bool:
    """Emit the event that triggers wait for, if there is news since it was last emitted."""

    def work(opened: Project) -> bool:
        make_ready(opened)
        state = (pipelines.data_state if event == "new_data" else pipelines.alert_state)(opened)
        if news := pipelines.is_news(opened, event, state):
            emit_event(f"vitrail.{event}", {"prefect.resource.id": resource_of(opened)})
            pipelines.mark_told(opened, event, state)
        return news

    return guarded("announce", project, work)
