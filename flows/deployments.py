"""Make Prefect's deployments what pipelines.yaml says."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.flows.pipelines import look_for_data, pipeline
from vitrail.problem.config import load_config
from vitrail.problem.pipelines import Pipelines
from vitrail.project.key import project_id
from vitrail.project.layout import Project
from vitrail.tasks.operations import resource_of


def _wanted(
    project: Project, settings: Pipelines, tag: str
) -> Iterator[tuple[str, RunnerDeployment]]:
    problem, place = (
        load_config(project.params, {}).problem.name,
        {"project": str(project.root), "project_id": project_id(project)},
    )
    shared: Any = {"tags": [tag], "entrypoint_type": EntrypointType.MODULE_PATH}
    for name, own in settings.pipelines.items():
        resource: Json = {"prefect.resource.id": resource_of(project)}
        triggers: Any = [
            DeploymentEventTrigger(expect={f"vitrail.{event}"}, match=resource)
            for event in own.triggers
        ]
        yield (
            pipeline.name,
            RunnerDeployment.from_flow(
                pipeline,
                f"{problem} {name}",
                parameters=place | {"name": name},
                description=own.description or name,
                schedules=[Cron(own.schedule, timezone=own.timezone, slug="schedule")]
                if own.schedule
                else [],
                triggers=triggers,
                concurrency_limit=own.concurrency,
                work_pool_name=own.work_pool,
                **shared,
            ),
        )
    if waiting := [own for own in settings.pipelines.values() if "new_data" in own.triggers]:
        yield (
            look_for_data.name,
            RunnerDeployment.from_flow(
                look_for_data,
                problem,
                parameters=place,
                schedules=[Interval(timedelta(minutes=settings.poll_minutes), slug="poll")],
                concurrency_limit=1,
                work_pool_name=min(
                    (own.work_pool for own in settings.pipelines.values()),
                    key=lambda pool: (pool != "vitrail-cpu", pool != waiting[0].work_pool),
                ),
                **shared,
            ),
        )


def deploy(project: Project, settings: Pipelines) -> Json:
    """Those that it made before carry the project's tag. No other is touched."""
    tag = f"vitrail:{project_id(project)}"
    wanted = list(_wanted(project, settings, tag))
    with get_client(sync_client=True) as client:
        for flow_name, own in wanted:
            with suppress(ObjectNotFound):
                if tag not in client.read_deployment_by_name(f"{flow_name}/{own.name}").tags:
                    raise InputError(
                        f"Prefect has a deployment `{own.name}` of another project. Change "
                        "problem.name in params.yaml, or delete that one."
                    )
        pools = sorted({str(own.work_pool_name) for _, own in wanted})
        for pool in pools:
            try:
                client.read_work_pool(pool)
            except ObjectNotFound:
                template = ProcessWorker.get_default_base_job_template()
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
        made = {own.apply(): f"{flow_name}/{own.name}" for flow_name, own in wanted}
        ours = DeploymentFilter(tags=DeploymentFilterTags(all_=[tag]))
        gone = [
            own for own in client.read_deployments(deployment_filter=ours) if own.id not in made
        ]
        for old in gone:
            client.delete_resource_owned_automations(f"prefect.deployment.{old.id}")
            client.delete_deployment(old.id)
    return {
        "deployments": list(made.values()),
        "removed": [own.name for own in gone],
        "pools": pools,
    }
