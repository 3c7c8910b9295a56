"""The four stages in order."""

from typing import Literal

from prefect import flow

from vitrail import tasks
from vitrail.flows.stages import define, prepare, release, train
from vitrail.steps.release import Outcome
from vitrail.tasks.guard import in_turn


@flow(flow_run_name="roadmap", persist_result=False)
def roadmap(
    project: str = ".", until: Literal["define", "prepare", "train", "release"] = "release"
) -> Outcome | None:
    """From params.yaml to a promotion, or as far as the stage `until`."""
    with in_turn(project):
        for stage in (define, prepare, train):
            stage(project)
            if stage.name == until:
                tasks.snapshot(project)
                return None
        return release(project)
