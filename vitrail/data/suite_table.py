"""The table that expectation suites run on: the manifest, and what was measured in its images."""

import json

import pandas as pd

from vitrail.data.annotations import MISALIGNED, UNREADABLE
from vitrail.data.groups import blank, numbers
from vitrail.data.inventory import Inventory
from vitrail.data.manifest import DICOM, is_header
from vitrail.data.measures import MEASURES
from vitrail.data.tables import find_column
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.text import fold, usual_spellings

_SIZES = ("slices", "rows", "columns")
IMAGE_COLUMNS = [
    f"image_{name}" for name in ("readable", *_SIZES, "channels", "spacing", "modality", *MEASURES)
]


TARGET_COLUMNS = [
    f"target_{name}" for name in ("present", "readable", "aligned", "objects", "share", "faults")
]


def target_table(cases: pd.DataFrame, kind: Kind) -> pd.DataFrame:
    """What was found in label files, for the kinds that have them."""
    if not kind.annotation:
        return cases[[]]
    has_file = (cases.annotation != "") | (cases.reference != "")
    found = {"present": (cases.target != "").astype(int)}
    if has_file.any():
        faults = {"readable": UNREADABLE, "aligned": MISALIGNED}
        found |= {
            name: (cases.problem != own).astype("boolean").where(has_file)
            for name, own in faults.items()
        }
    return (
        kind.measures(cases.target).dropna(axis=1, how="all").assign(**found).add_prefix("target_")
    )


def needs_images(column: str) -> bool:
    return fold(column) in IMAGE_COLUMNS or is_header(column)


def suite_name(column: str, cells: pd.DataFrame, data: Data) -> str:
    """`case`, `patient` and `label` name roles, so a column that has no such role gives way."""
    roles = {"case": data.case, "patient": data.patient_column, "label": data.label}
    other = column in roles and find_column(cells, roles[column] or "") != column
    return f"manifest {column}" if other else column


def suite_table(inventory: Inventory, arrays: pd.DataFrame, data: Data) -> pd.DataFrame:
    """Blanks are null, columns of numbers are numeric, and ids stay exact text."""
    cells, rows = inventory.cells, inventory.rows
    ids = {find_column(cells, name) for name in (data.patient_column, data.case) if name}
    categories = {find_column(cells, name) for name in (data.label, *data.group_columns)}

    def typed(name: str, column: pd.Series) -> pd.Series:
        if name in ids:
            return column.mask(column == "")
        empty = blank(column, data.missing)
        if numbers(name, column[~empty][:100]).notna().all():  # spares parsing a column of text
            values = numbers(name, column).mask(empty)
            if values[~empty].notna().all():
                return values
        if name in categories:
            column = column.map(usual_spellings(column.tolist()))
        return column.mask(empty)

    arrays = arrays.reindex(rows.source).set_axis(rows.index)
    text = {**(header_fields(arrays) if inventory.has_images else {}), **cells}
    table = {suite_name(name, cells, data): typed(name, column) for name, column in text.items()}
    table |= {role: rows[role].mask(rows[role] == "") for role in ("case", "patient")}
    if data.label:
        table["label"] = table[suite_name(str(find_column(cells, data.label)), cells, data)]
    elif data.truth or data.text:
        table["label"] = rows.target.mask(rows.target == "")
    elif data.annotation and inventory.has_images:
        table["label"] = rows.label.where(rows.label != "")
    if inventory.has_images:
        table |= _measured(arrays, data.tiles is not None)
        if data.events or data.inputs:  # a case may do without an image
            table["image_readable"] = (
                table["image_readable"].astype("boolean").mask(rows.source == "")
            )
        if is_header(data.patient):  # a damaged file is counted as that, and not twice
            table["patient"] = table["patient"].fillna(
                rows.case[~table["image_readable"].fillna(False)]
            )
    return pd.DataFrame(table)


def header_fields(arrays: pd.DataFrame) -> pd.DataFrame:
    """The fields that the store keeps, as `dicom:` columns."""
    codes, distinct = pd.factorize(arrays.header.fillna("{}"))
    fields = pd.DataFrame(map(json.loads, distinct), index=range(len(distinct)), dtype=str)
    return fields.fillna("").iloc[codes].add_prefix(DICOM).set_axis(arrays.index)


def _measured(arrays: pd.DataFrame, tiled: bool) -> dict[str, pd.Series]:
    def item(column: str, place: int) -> pd.Series:
        found = arrays[column].map(lambda v: (1, *v)[place], na_action="ignore")
        return found.astype(float)

    measured = {
        "readable": arrays.problem == "",
        **{name: item("native_shape", place) for place, name in enumerate(_SIZES, start=-3)},
        "channels": item("shape", -1),
        "spacing": item("spacing_mm", -1)
        * (1 if tiled else item("shape", -2) / item("native_shape", -1)),
        "modality": arrays.modality.mask(arrays.modality == ""),
        **arrays[list(MEASURES)],
    }
    return {f"image_{name}": values for name, values in measured.items()}
