"""From an inventory to de-identified cases, and into the store."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vitrail.data.groups import group_cells
from vitrail.data.identifiers import DIRECT, identifying
from vitrail.data.image import DecodeRecipe
from vitrail.data.inventory import Inventory
from vitrail.data.names import is_patient, is_unit
from vitrail.data.readings import method_of, take_readings
from vitrail.data.split import linked
from vitrail.data.store import Contents, Readings, StoreWriter, data_version, group_column, reusable
from vitrail.errors import InputError
from vitrail.files import sha256_json
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.text import column_key, loose_id

MAX_GROUPS = 100  # per attribute
NOT_FOUND, UNREADABLE = "file not found", "unreadable file"

Pseudonyms = Callable[[str, pd.Series], pd.Series]


def ingest(
    inventory: Inventory,
    data: Data,
    kind: type[Kind],
    root: Path,
    pseudonyms: Pseudonyms,
    folder: Path,
    mapper: Callable[..., Iterator[Any]] | None = None,
) -> None:
    targets = inventory.rows.target
    fitted = kind.fit(targets[targets != ""], data.target_rules)
    recipe, writer = decode_recipe(data), StoreWriter(folder)

    def read() -> Readings:
        known = reusable(folder, method_of(recipe))
        return take_readings(paths_of(inventory, root), recipe, known, writer, mapper)

    writer.finish(gather(inventory, data, fitted, pseudonyms, read), recipe)


def decode_recipe(data: Data) -> DecodeRecipe:
    if tiles := data.tiles:
        return DecodeRecipe(
            data.max_side, tiles=tiles.count, tile_side=tiles.side, microns=tiles.microns
        )
    return DecodeRecipe(data.max_side)


def paths_of(inventory: Inventory, root: Path) -> dict[str, Path]:
    rows = inventory.rows[inventory.rows.source != ""]
    return {s: root / i for s, i in zip(rows.source.tolist(), rows.image.tolist(), strict=True)}


def gather(
    inventory: Inventory,
    data: Data,
    kind: Kind,
    pseudonyms: Pseudonyms,
    read: Callable[[], Readings],
) -> Contents:
    """`read` is called only once the table is known to be usable, since it takes long."""
    rows, (groups, bands) = inventory.rows, group_cells(inventory.cells, data)
    _check_groups(inventory, groups, data)
    readings = read()
    arrays = readings.arrays.reindex(rows.source).set_axis(rows.index)
    cases = pd.DataFrame(
        {
            "pixels": arrays.pixels.fillna(""),
            "source": rows.source,
            "target": rows.target,
            "supplied_side": rows.supplied_side,
            "bag": _bag_names(rows),
            "problem": _problems(arrays) if inventory.has_images else "",
            **groups.rename(columns=group_column),
            "case": pseudonyms("case", inventory.case_ids()),
            "patient": pseudonyms("patient", rows.patient),
            "namesakes": pseudonyms(
                "namesakes", rows.patient.map({id_: loose_id(id_) for id_ in rows.patient.unique()})
            ),
        },
        dtype=str,
    )
    # That two images are both plain black says nothing about whose they are.
    alike = cases.pixels.where(arrays.contrast > 1e-6, cases.case)
    cases["copies"] = linked(alike, readings.pairs["first"], readings.pairs["second"])
    # Ordered by content, so that neither the manifest's order nor the key affects a result.
    cases = cases.sort_values(list(cases.columns), ignore_index=True)
    return Contents(cases, kind, data.attributes, bands, readings, data_version(cases))


def _bag_names(rows: pd.DataFrame) -> pd.Series:
    """Named after their content, which identifies nobody and needs no key."""
    members: dict[str, list[str]] = {}
    for bag, source in zip(rows.bag.tolist(), rows.source.tolist(), strict=True):
        members.setdefault(bag, []).append(source)
    return rows.bag.map(
        {bag: bag and sha256_json(sorted(own))[:32] for bag, own in members.items()}
    )


def _problems(arrays: pd.DataFrame) -> pd.Series:
    axes = arrays["shape"].map(len, na_action="ignore")
    volumes = (axes == 4).sum() > (axes == 3).sum()
    reasons = {
        NOT_FOUND: arrays.problem.isna(),
        UNREADABLE: arrays.pixels == "",
        "a single image among volumes": (axes == 3) & volumes,
        "several frames among single images": (axes == 4) & ~volumes,
    }
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), index=arrays.index)


def _check_groups(inventory: Inventory, groups: pd.DataFrame, data: Data) -> None:
    """Group names go into the store and the reports as they are."""
    ids = {column_key(name) for name in (data.patient_column, data.case, "dicom:PatientID") if name}
    patients = inventory.rows.patient.nunique()
    for column, names in groups.items():
        key = f"data.{'attributes' if column in data.attributes else 'acquisition'}"
        cells = inventory.column(column)
        sort = identifying(column, cells)
        suspect = sort in DIRECT or is_patient(column) or is_unit(column)
        # `hospital_no` may number hospitals or their patients. Only how often it repeats can tell.
        personal = cells.nunique() > patients / 3 and (suspect or names.nunique() > MAX_GROUPS)
        if column_key(column) in ids or personal:
            raise InputError(
                f"params.yaml: {key}: expected columns that identify nobody, found `{column}`, "
                f"which seems to hold {sort or 'ids'}. Remove it, or name a coarser column."
            )
        if column in data.attributes and names.nunique() > MAX_GROUPS:
            raise InputError(
                f"params.yaml: {key}: expected at most {MAX_GROUPS} groups in `{column}`, found "
                f"{names.nunique():,}. Name a coarser column."
            )
