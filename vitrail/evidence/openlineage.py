"""OpenLineage events for each step that runs. They name folders and hashes only."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from vitrail.backends.dvc import stage_paths
from vitrail.data.store import FORMAT as STORE_FORMAT
from vitrail.files import read_record
from vitrail.models.bundle import identity_of
from vitrail.project.access import flow_run
from vitrail.project.key import project_id
from vitrail.project.layout import Project

log = logging.getLogger(__name__)

_PRODUCER = "urn:vitrail"
_ELSEWHERE = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT__TYPE")


@contextmanager
def reported(project: Project, step: str) -> Iterator[None]:
    run, (inputs, outputs) = str(uuid.uuid4()), stage_paths(project.root, step)

    def emit(state: str) -> None:
        try:
            _emit(project, step, run, state, inputs, outputs)
        except Exception as error:  # a catalogue that is down must not stop a run
            log.warning("An OpenLineage event was not sent (%s).", type(error).__name__)

    emit("START")
    try:
        yield
    except BaseException as error:
        emit("FAIL" if isinstance(error, Exception) else "ABORT")
        raise
    emit("COMPLETE")


def _emit(
    project: Project, step: str, run: str, state: str, inputs: list[str], outputs: list[str]
) -> None:
    from openlineage.client import OpenLineageClient
    from openlineage.client import event_v2 as events
    from openlineage.client.facet_v2 import dataset_version_dataset, parent_run
    from openlineage.client.transport.file import FileConfig, FileTransport

    space = f"vitrail://{project_id(project)}"

    def datasets(sort: Any, paths: list[str], made: bool) -> Iterator[Any]:
        # Named by the step's folder, so that one step's output is the next one's input.
        for name in dict.fromkeys("/".join(Path(path).parts[:2]) for path in paths):
            version = made and _version(project.root / name)
            facet = dataset_version_dataset.DatasetVersionDatasetFacet(
                version or "", producer=_PRODUCER
            )
            yield sort(space, name, facets={"version": facet} if version else {})

    facets: dict[str, Any] = {}
    if parent := flow_run.get():
        facets["parent"] = parent_run.ParentRunFacet(
            parent_run.Run(parent), parent_run.Job(space, "flow"), producer=_PRODUCER
        )
    event = events.RunEvent(
        eventType=events.RunState[state],
        eventTime=datetime.now(UTC).isoformat(),
        run=events.Run(run, facets),
        job=events.Job(space, step),
        inputs=list(datasets(events.InputDataset, inputs, True)),
        outputs=list(datasets(events.OutputDataset, outputs, state == "COMPLETE")),
        producer=_PRODUCER,
    )
    file = FileTransport(FileConfig(str(project.state / "openlineage.jsonl"), append=True))
    OpenLineageClient(transport=None if any(map(os.environ.get, _ELSEWHERE)) else file).emit(event)


def _version(folder: Path) -> str | None:
    if (folder / "store.json").is_file():
        return str(read_record(folder / "store.json", STORE_FORMAT)["data_version"])
    return identity_of(folder / "bundle")
