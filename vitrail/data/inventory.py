"""The scan's result: each row of the manifest, with its roles and its file's digest."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vitrail.data.digests import digest_files
from vitrail.data.manifest import Manifest, named_columns, read_manifest, source_paths
from vitrail.data.tables import find_column
from vitrail.errors import InputError
from vitrail.files import json_bytes, read_record
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.text import fold

FORMAT = 1
_SIDES = {"": "", "train": "train", "training": "train", "test": "test", "testing": "test"}
_SIDES |= dict.fromkeys(("validation", "valid", "val"), "validation")


@dataclass(frozen=True)
class Inventory:
    """Both tables hold patient data, and are indexed by the manifest's row numbers."""

    rows: pd.DataFrame  # case, patient, label, target, image, source, supplied_side
    cells: pd.DataFrame  # the manifest's own columns
    excluded: int  # rows that data.exclude left out
    unmatched: list[str]  # values in the config that no row has

    def column(self, name: str) -> pd.Series:
        return self.cells[find_column(self.cells, name)]

    def case_ids(self) -> pd.Series:
        """Unique even where a steward's suites let a case be listed twice."""
        repeat = self.rows.groupby("case").cumcount()
        return self.rows.case.where(repeat == 0, self.rows.case + "\n" + repeat.astype(str))

    def files(self) -> dict[str, bytes]:
        summary = {"format": FORMAT, "excluded": self.excluded, "unmatched": self.unmatched}
        return {
            "rows.parquet": self.rows.to_parquet(),
            "cells.parquet": self.cells.to_parquet(),
            "inventory.json": json_bytes(summary),
        }

    @classmethod
    def load(cls, folder: Path) -> "Inventory":
        summary = read_record(folder / "inventory.json", FORMAT)
        rows, cells = (pd.read_parquet(folder / f"{name}.parquet") for name in ("rows", "cells"))
        return cls(rows, cells, **summary)


def take_inventory(data: Data, kind: type[Kind], project_root: Path, cache: Path) -> Inventory:
    path, root = source_paths(data, project_root)
    whole = read_manifest(path, data, [root])
    whole.require(named_columns(data))
    manifest = whole.without(data.exclude)
    if manifest.table.empty:
        raise InputError(f"{path}: data.exclude in params.yaml leaves no row. Narrow it.")
    case, patient = manifest.column(data.case), manifest.column(data.patient_column)
    case = manifest.images if case is None else case
    label = manifest.column(data.label)
    rows = pd.DataFrame(
        {
            "case": case,
            "patient": case if patient is None else patient,
            "label": label,
            "target": kind.read_targets(label, data.target_rules),
            "image": manifest.images,
            "source": digest_files(root, manifest.images.tolist(), cache),
            "supplied_side": _supplied_sides(path, manifest.column(data.split)),
        },
        dtype=str,
    )
    cells = manifest.table.loc[:, ~manifest.table.columns.duplicated()]
    rows.attrs, cells.attrs = {}, {}  # they hold the manifest's path, which may move
    return Inventory(rows, cells, len(whole.table) - len(rows), _unmatched(whole, data))


def _supplied_sides(path: Path, cells: pd.Series | None) -> pd.Series | str:
    if cells is None:
        return ""
    sides = cells.map({cell: _SIDES.get(fold(cell)) for cell in cells.unique()})
    if sides.isna().any():
        row = sides.isna().idxmax()
        raise InputError(
            f"{path}: row {row}, column `{cells.name}`: expected train, validation or test, found "
            f"`{cells[row]}`. Correct it, or remove data.split and let vitrail split."
        )
    return sides


def _unmatched(manifest: Manifest, data: Data) -> list[str]:
    def present(column: str, separator: str) -> set[str]:
        cells = manifest.table[find_column(manifest.table, column)].unique()
        return {fold(piece) for cell in cells for piece in (cell, *cell.split(separator))}

    named = [(f"data.exclude.{column}", column, values) for column, values in data.exclude.items()]
    named.append(("data.label_map", data.label, [key for key in data.label_map if key != "*"]))
    named.append(("data.negative", data.label, [data.negative] if data.negative else []))
    return [
        f"{key}: {value}"
        for key, column, values in named
        for value in sorted(set(map(fold, values)) - present(column, data.separator or "|"))
    ]
