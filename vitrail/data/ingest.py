"""From an inventory to de-identified cases, and into the store."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vitrail.data.annotations import read_annotations
from vitrail.data.groups import group_cells
from vitrail.data.identifiers import DIRECT, identifying
from vitrail.data.inventory import Inventory
from vitrail.data.names import is_patient, is_unit
from vitrail.data.readings import method_of, take_readings
from vitrail.data.split import linked
from vitrail.data.store import (
    Contents,
    Readings,
    StoreWriter,
    data_version,
    group_column,
    known_cases,
    reusable,
)
from vitrail.errors import InputError
from vitrail.files import sha256_json
from vitrail.imaging.image import UNDERSAMPLED, DecodeRecipe
from vitrail.imaging.products import SYNTHESISED
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.records.history import Records
from vitrail.records.packing import unpack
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
    recipe, writer, rows = decode_recipe(data), StoreWriter(folder), inventory.rows
    if data.annotation and not any(rows.annotation):
        raise InputError(
            f"params.yaml: data.label: expected a file at {root / rows.label.max()}, found none "
            "there or for any other row. Give a path like data.image, such as `masks/{name}.png`."
        )

    def read() -> Readings:
        known = reusable(folder, method_of(recipe))
        return take_readings(paths_of(inventory, root, kind), recipe, known, writer, mapper)

    def fit(targets: pd.Series) -> Kind:
        return kind.fit(targets[targets != ""], data.target_rules)

    writer.finish(gather(inventory, data, kind, root, folder, pseudonyms, read, fit), recipe)


def decode_recipe(data: Data) -> DecodeRecipe:
    if tiles := data.tiles:
        return DecodeRecipe(
            data.max_side, tiles=tiles.count, tile_side=tiles.side, microns=tiles.microns
        )
    return DecodeRecipe(data.max_side)


def paths_of(inventory: Inventory, root: Path, kind: type[Kind] | None = None) -> dict[str, Path]:
    """By digest, the images and, given a `kind` whose labels are images, those too."""
    rows = inventory.rows
    files = [
        (rows.source, rows.image),
        *[(rows.annotation, rows.label)] * bool(kind and kind.annotation == "image"),
    ]
    return {
        s: root / i
        for own, paths in files
        for s, i in zip(own.tolist(), paths.tolist(), strict=True)
        if s
    }


def gather(
    inventory: Inventory,
    data: Data,
    kind: type[Kind],
    root: Path,
    store: Path,
    pseudonyms: Pseudonyms,
    read: Callable[[], Readings],
    fit: Callable[[pd.Series], Kind],
) -> Contents:
    """`read` is called only once the table is known to be usable, since it takes long."""
    rows, (groups, bands) = inventory.rows, group_cells(inventory.cells, data)
    fitted = None if kind.annotation else fit(rows.target)
    _check_groups(inventory, groups, data)
    readings = read()
    arrays = readings.arrays.reindex(rows.source).set_axis(rows.index)
    known = known_cases(store) if kind.annotation else None
    labels = read_annotations(rows, root, readings.arrays, kind, data.target_rules, known)
    problems = _problems(arrays) if inventory.has_images else labels.problem
    records = unpack(inventory.records) if inventory.records else None
    if records and (data.events or data.inputs):  # the rest of the case is still there
        problems = problems.mask(problems == NOT_FOUND, "")
    problems = problems.mask(rows.untimely != "", rows.untimely)
    if fitted is None:
        _require_a_target(rows, labels)
        fitted = fit(labels.target[problems == ""])
    twins = readings.arrays.reindex(labels.reference).set_axis(rows.index)
    headers = arrays.header.fillna("") + twins.header.fillna("")
    marked = headers.str.contains(f'"{SYNTHESISED}"', regex=False)
    cases = pd.DataFrame(
        {
            "pixels": arrays.pixels.fillna(""),
            "source": rows.source,
            "target": labels.target,
            "supplied_side": rows.supplied_side,
            "bag": _bag_names(rows),
            "problem": problems.mask(problems == "", labels.problem),
            **groups.rename(columns=group_column),
            "case": pseudonyms("case", inventory.case_ids()),
            "patient": pseudonyms("patient", rows.patient),
            "namesakes": pseudonyms(
                "namesakes", rows.patient.map({id_: loose_id(id_) for id_ in rows.patient.unique()})
            ),
            "synthesised": rows.synthesised.mask(marked, "yes"),
            **rows[["record", "taken"]],
            "text": rows.text if kind.takes_text else "",
            **labels[["details", "named", "reference", "annotation"]],
        },
        dtype=str,
    )
    # That two images are both plain black says nothing about whose they are.
    alike = cases.pixels.where(arrays.contrast > 1e-6, cases.case)
    paired = pd.DataFrame({"first": alike, "second": twins.pixels})[twins.contrast > 1e-6]
    links = pd.concat([readings.pairs, paired, _same_histories(cases.assign(alike=alike), records)])
    cases["copies"] = linked(alike, links["first"], links["second"])
    # Ordered by content, so that neither the manifest's order nor the key affects a result.
    cases = cases.sort_values(list(cases.columns), ignore_index=True)
    return Contents(cases, fitted, data.attributes, bands, readings, data_version(cases), records)


def _same_histories(cases: pd.DataFrame, records: Records | None) -> pd.DataFrame:
    """Links between cases that must be one person."""
    marks = cases.record.map(records.fingerprints if records else {}).dropna()
    alike = cases.alike[marks.index[marks.duplicated(keep=False)]]
    return pd.DataFrame({"first": alike, "second": alike.groupby(marks).transform("min")})


def _require_a_target(rows: pd.DataFrame, labels: pd.DataFrame) -> None:
    if len(faulty := labels[labels.problem != ""]) and not any(labels.target):
        row = faulty.index[0]
        raise InputError(
            f"{rows.label[row]}: {faulty.problem[row]} ({faulty.details[row]}), and no other label "
            "file can be used. Check data.label."
        )


def _bag_names(rows: pd.DataFrame) -> pd.Series:
    """Named after their content, which identifies nobody and needs no key."""
    members: dict[str, list[str]] = {}
    for bag, source in zip(
        rows.bag.tolist(), rows.source.mask(rows.source == "", rows.record).tolist(), strict=True
    ):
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
        "undersampled, with no whole image": arrays.header.fillna("").str.contains(
            f'"{UNDERSAMPLED}"', regex=False
        ),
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
