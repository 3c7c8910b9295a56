"""One case's history, from the files and fields that a caller sends."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vitrail.data.events import EventFile, read_events
from vitrail.data.events.cases import join_events
from vitrail.data.numerals import as_meant
from vitrail.errors import InputError
from vitrail.records.history import History, RecordRecipe

_UNNAMED = "\0"


def history_of(
    files: Sequence[bytes],
    cells: Mapping[str, str],
    images: int,
    recipe: RecordRecipe,
) -> tuple[History, str]:
    """And whose it is, if that is known."""
    patient = cells.get("patient", "")
    recipe = recipe if files or (images and recipe.taken) else recipe.untimed()
    given = [
        EventFile.of(f"`file` {n}" if len(files) > 1 else "`file`", own)
        for n, own in enumerate(files, 1)
    ]
    events = read_events(given, recipe, None, whose=patient or _UNNAMED)
    if len(found := {*events.names["patient"], patient} - {""}) > 1:
        raise InputError(
            "Expected the events of one patient, who is the one in the field `patient`, found "
            f"{len(found)}. Send each in their own request."
        )
    needed = [
        recipe.until if isinstance(recipe.until, str) else None,
        recipe.start,
        images and recipe.taken,
    ]
    if absent := [name for name in needed if name and not cells.get(str(name))]:
        raise InputError(
            f"Expected the field `{absent[0]}`, which says what came before the prediction time."
        )
    times = [own.strip() for own in cells.get(recipe.taken or "", "").split(",")]
    if recipe.taken and images and len(times) != images:
        raise InputError(
            f"`{recipe.taken}`: expected a time for each image, joined by commas, found "
            f"{len(times)}."
        )
    if recipe.case and not cells.get(recipe.case) and len(named := events.names["case"][1:]) == 1:
        cells = {**cells, recipe.case: named[0]}
    table = pd.DataFrame(
        {name: cells.get(name, "") for name in (*recipe.columns, *cells)},
        range(1, len(times) + 1),
        dtype=str,
    )
    table = table.assign(**{recipe.taken: times} if recipe.taken else {})
    table.attrs = {"source": "The fields", "decimal": "."}
    table = as_meant(table, recipe.missing, recipe.columns, verbatim=[recipe.case])
    whose = pd.Series(patient := next(iter(found), _UNNAMED), table.index, str)
    joined = join_events(table, whose, whose, events, recipe)
    if recipe.taken and images and not (joined.taken >= 0).all():
        raise InputError(
            f"`{recipe.taken}`: expected images from up to the prediction time, found a later one."
        )
    if not (images or len(joined.histories[0].events)):
        raise InputError(
            "Expected events up to the prediction time, a field or an image, found nothing to read."
        )
    taken = np.resize(joined.taken, images).tolist()
    return replace(joined.histories[0], taken=taken), patient.strip(_UNNAMED)
