"""Fill the store from an inventory, decoding only files that it does not hold yet."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from vitrail.data.decode import Unreadable, decode, read_source
from vitrail.data.groups import plan_bands, to_groups
from vitrail.data.image import DecodeRecipe
from vitrail.data.inventory import Inventory
from vitrail.data.parallel import map_files
from vitrail.data.store import Decoded, StoreWriter, group_column
from vitrail.errors import InputError, VitrailError
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.text import loose_id

MAX_GROUPS = 100  # per attribute
# Up to this many distinct numbers are codes, not measurements. Sites have more codes than people.
_ATTRIBUTE_CODES, _ACQUISITION_CODES = 10, 50


def ingest(
    inventory: Inventory,
    data: Data,
    kind: type[Kind],
    root: Path,
    pseudonyms: Callable[[str, pd.Series], pd.Series],
    folder: Path,
) -> None:
    rows = inventory.rows
    fitted = kind.fit(rows.target[rows.target != ""], data.target_rules)
    cases = rows[["target", "source", "supplied_side"]].assign(
        case=pseudonyms("case", inventory.case_ids()),
        patient=pseudonyms("patient", rows.patient),
        namesakes=pseudonyms("namesakes", rows.patient.map(loose_id)),
    )
    bands = {}
    for column in data.group_columns:
        cells, is_attribute = inventory.column(column), column in data.attributes
        codes = _ATTRIBUTE_CODES if is_attribute else _ACQUISITION_CODES
        bands[column] = data.bands.get(column) or plan_bands(column, cells, data.missing, codes)
        groups = cases[group_column(column)] = to_groups(column, cells, data.missing, bands[column])
        if is_attribute and groups.nunique() > MAX_GROUPS:
            raise InputError(
                f"params.yaml: data.attributes: expected at most {MAX_GROUPS} groups in "
                f"`{column}`, found {groups.nunique():,}. Name a coarser column."
            )

    paths = dict(zip(rows.source.tolist(), rows.image.tolist(), strict=True))
    recipe = DecodeRecipe(data.max_side)
    writer = StoreWriter(folder, recipe, set(paths) - {""})
    for decoded in map_files(
        "decoding", lambda s: _read(root / paths[s], s, recipe), writer.needed
    ):
        writer.add(decoded)
    writer.finish(cases, fitted, data.attributes, bands)


def _read(path: Path, source: str, recipe: DecodeRecipe) -> Decoded:
    try:
        content = read_source(path)
        if hashlib.sha256(content).hexdigest() != source:
            raise VitrailError(f"{path} changed while it was being read. Run again.")
        return Decoded.of(source, decode(content, recipe))
    except Unreadable as error:
        return Decoded.failed(source, str(error))
