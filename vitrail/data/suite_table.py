"""The table that expectation suites run on: the manifest, and what was measured in its images."""

import pandas as pd

from vitrail.data.groups import blank, numbers
from vitrail.data.image import MEASURES
from vitrail.data.inventory import Inventory
from vitrail.data.store import Store
from vitrail.data.tables import find_column
from vitrail.problem.config import Data
from vitrail.text import usual_spellings


def suite_table(inventory: Inventory, store: Store, data: Data) -> pd.DataFrame:
    """Blanks are null, columns of numbers are numeric, and ids stay exact text."""
    cells, rows = inventory.cells, inventory.rows
    ids = {find_column(cells, name) for name in (data.patient_column, data.case) if name}
    categories = {find_column(cells, name) for name in (data.label, *data.group_columns)}

    def typed(name: str, column: pd.Series) -> pd.Series:
        if name in ids:
            return column.mask(column == "")
        empty = blank(column, data.missing)
        values = numbers(name, column).mask(empty)
        if values[~empty].notna().all():
            return values
        return (column.map(usual_spellings(column)) if name in categories else column).mask(empty)

    table = {name: typed(name, column) for name, column in cells.items()}
    table |= {role: rows[role].mask(rows[role] == "") for role in ("case", "patient")}
    table["label"] = table[find_column(cells, data.label)]
    arrays = store.arrays.reindex(rows.source).set_axis(rows.index)
    table |= {
        "image_readable": arrays.problem == "",
        "image_rows": arrays.native_shape.map(lambda shape: shape[0], na_action="ignore"),
        "image_columns": arrays.native_shape.map(lambda shape: shape[1], na_action="ignore"),
        "image_channels": arrays["shape"].map(lambda shape: shape[-1], na_action="ignore"),
        "image_modality": arrays.modality.mask(arrays.modality == ""),
        **{f"image_{name}": arrays[name] for name in MEASURES},
    }
    return pd.DataFrame(table)
