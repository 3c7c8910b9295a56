"""Cases from outside the project, for a model that reads a record."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from vitrail.data.delivery import is_manifest, open_files, open_manifest
from vitrail.data.events import EventFile, event_files, holds_events, read_events
from vitrail.data.events.cases import join_events
from vitrail.data.manifest import Manifest
from vitrail.data.recording import event_columns, join_manifest, patient_ids, untimely
from vitrail.problem.config import Data
from vitrail.records.history import RecordRecipe


def open_records(
    source: Path,
    data: Data,
    project_root: Path,
    recipe: RecordRecipe,
    events: Path | None,
    pictured: bool,
    series: bool,
) -> Manifest:
    """A manifest, images alone, or events alone, where each patient is a case."""
    if recipe.events and not (pictured and source.is_dir()) and holds_events(source):
        found = read_events(list(map(EventFile.at, event_files(source))), recipe, None)
        column = data.patient_column or data.case or "patient"
        table = pd.DataFrame({column: sorted(found.names["patient"][1:])}, dtype=str)
        table.index, table.attrs["source"] = table.index + 1, str(source)
        manifest = Manifest(table, pd.Series("", table.index, str), source.parent, events=source)
        joined = join_events(table, table[column], None, found, recipe)
    else:
        if is_manifest(source):
            own = data.model_copy(
                update={"inputs": recipe.inputs, "image": data.image if pictured else None}
            )
            manifest = open_manifest(source, own, project_root)
        else:
            manifest = open_files(source, series)
            manifest.table.attrs["source"] = str(source)
        manifest = replace(manifest, events=events or manifest.events)
        recipe = recipe if any(manifest.images) else replace(recipe, taken=None)
        recipe = recipe if manifest.events or recipe.taken else recipe.untimed()
        joined = join_manifest(manifest, data, recipe)
    cases = manifest.column(recipe.case)
    ids = patient_ids(manifest, data) if cases is None else cases
    records = pd.DataFrame(
        {
            "history": joined.histories,
            "taken": joined.taken,
            "untimely": untimely(joined, manifest, recipe),
            "name": ids.mask(ids == "", "row " + ids.index.astype(str)),
        },
        manifest.table.index,
    )
    table = manifest.table.assign(**event_columns(joined.histories, data.group_columns))
    return replace(manifest, table=table, records=records)
