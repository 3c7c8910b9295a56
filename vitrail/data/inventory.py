"""The scan's result: each row of the export, with its roles and its file's digest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from vitrail.data.consent import allowed, consent_rule
from vitrail.data.digests import Cache, digest_sources
from vitrail.data.groups import group_cells
from vitrail.data.manifest import Manifest, is_from_events, is_header, label_paths, named_columns
from vitrail.data.numerals import BadCell
from vitrail.data.periods import sides_by_date
from vitrail.data.recording import CACHED, OWN_COLUMNS, record_rows
from vitrail.data.reports import read_reports
from vitrail.data.tables import find_column
from vitrail.errors import InputError
from vitrail.files import Json, json_bytes, read_record
from vitrail.kinds.base import Kind
from vitrail.kinds.columns import as_one_cell
from vitrail.problem.config import Data
from vitrail.records.packing import RECORDS, pack, unpack
from vitrail.text import NO, YES, fold, quoted, some

FORMAT = 1
NO_CONSENT, EXCLUDED, WITHDRAWN = "no consent for this use", "data.exclude", "withdrawn"
_NO_HEADER = r"(?i)\.(?:png|jpe?g|tiff?|bmp|nii|gz)$"
_SIDES = {"": "", "train": "train", "training": "train", "test": "test", "testing": "test"}
_SIDES |= dict.fromkeys(("validation", "validate", "valid", "val"), "validation")


@dataclass(frozen=True)
class Inventory:
    """Both tables hold patient data, and have the manifest's index."""

    # case, patient, bag, label, target, image, source, annotation, synthesised, supplied_side,
    # text, and of its history: record, taken, untimely
    rows: pd.DataFrame
    cells: pd.DataFrame  # the manifest's own columns
    dropped: dict[str, Json]  # by reason: `rows`, `columns`, and `groups` with their counts
    unmatched: list[str]  # values in the config that no row has
    unlisted: list[str]  # images of a folder that data.image does not match
    consent: list[str]  # the columns that were heeded
    events: Json  # counts
    records: bytes  # the histories, packed; empty if a model would read none

    @property
    def has_images(self) -> bool:
        return bool((self.rows.image != "").any())

    def column(self, name: str) -> pd.Series:
        return self.cells[find_column(self.cells, name)]

    def case_ids(self) -> pd.Series:
        """Unique even where a steward's suites let a case be listed twice."""
        return _numbered(self.rows.case)

    def files(self) -> dict[str, bytes]:
        summary = {
            name: getattr(self, name)
            for name in ("dropped", "unmatched", "unlisted", "consent", "events")
        }
        return {
            "rows.parquet": self.rows.to_parquet(),
            "cells.parquet": self.cells.to_parquet(),
            "inventory.json": json_bytes({"format": FORMAT, **summary}),
        } | ({RECORDS: self.records} if self.records else {})

    @classmethod
    def load(cls, folder: Path) -> "Inventory":
        rows, cells = (pd.read_parquet(folder / f"{name}.parquet") for name in ("rows", "cells"))
        records = (folder / RECORDS).read_bytes() if (folder / RECORDS).exists() else b""
        return cls(rows, cells, **cls.summary(folder), records=records)

    @staticmethod
    def summary(folder: Path) -> Json:
        return read_record(folder / "inventory.json", FORMAT)


# Given `patient` or `source` and such values, which of them belong to someone who has withdrawn.
KeptOut = Callable[[str, pd.Series], pd.Series]


def take_inventory(
    whole: Manifest, data: Data, kind: type[Kind], cache: Cache, kept_out: KeptOut
) -> Inventory:
    named, source = named_columns(data), whole.table.attrs["source"]
    if data.manifest is None and data.annotation:  # labels may lie among the images
        labels = label_paths(whole, data.annotation)
        whole = whole.select(~whole.images.isin(labels[labels != whole.images]))
    # Consent comes first, so that no file is opened without it.
    whole = whole.with_headers(data.consent or {}, cache)
    from_headers = set(filter(is_header, named)) if any(whole.images) else set()
    later = from_headers | set(filter(is_from_events, data.group_columns if data.events else []))
    whole.require({name: key for name, key in named.items() if name not in later})
    offered = len(whole.table)
    if (ids := whole.column(data.patient_column)) is not None:
        whole = whole.select(~kept_out("patient", ids))
    withdrawn = offered - len(whole.table)
    rule = consent_rule(whole.table, data.consent)
    consenting = whole.select(allowed(whole.table, rule)).with_headers(named, cache)
    if not len(consenting.table):
        raise InputError(
            f"{source}: no row has consent in {quoted(rule)}. List the values that allow this use "
            "under data.consent in params.yaml."
        )
    manifest = consenting.without(data.exclude)
    if not len(manifest.table):
        raise InputError(f"{source}: data.exclude in params.yaml leaves no row. Narrow it.")
    dropped = {
        reason: _count_dropped(before.table, after.table, list(columns), data)
        for reason, before, after, columns in (
            (NO_CONSENT, whole, consenting, rule),
            (EXCLUDED, consenting, manifest, data.exclude),
        )
        if len(after.table) < len(before.table)
    }

    recorded = record_rows(manifest, data, kind, cache)
    found = recorded.rows.drop(columns=OWN_COLUMNS)
    manifest = replace(manifest, table=manifest.table.assign(**found))
    case, patient = manifest.column(data.case), manifest.column(data.patient_column)
    if (patient is None or patient.is_unique) and not manifest.images.str.contains(
        _NO_HEADER
    ).all():
        manifest = manifest.with_headers(["dicom:PatientID"], cache)  # for the audit to check that
    names = _numbered(manifest.table.columns.to_series(index=range(manifest.table.shape[1])), " #")
    cells = manifest.table.set_axis(names.tolist(), axis=1)
    if case is None:
        case = _own_ids(manifest.images, cells)
    truth, bag = list(map(manifest.column, data.truth.values())), manifest.column(data.bag)
    files = label_paths(manifest, data.annotation)
    texts = read_reports(manifest, data)
    label = recorded.rows.label if kind.foresees else texts if kind.takes_text else files
    label = as_one_cell(truth) if truth else label
    digests = digest_sources(manifest.root, [*manifest.images, *files], cache)
    if patient is None:
        patient = case if bag is None else bag.mask(bag == "", case)
    rows = pd.DataFrame(
        {
            "case": case,
            "patient": patient,
            "bag": "" if bag is None else bag,
            "label": label,
            "target": kind.read_targets(label, data.target_rules),
            "text": texts,
            "image": manifest.images,
            "source": digests[: len(files)],
            "annotation": digests[len(files) :],
            "synthesised": _synthesised(source, manifest.column(data.synthesised)),
            "supplied_side": sides_by_date(manifest, patient, data)
            if data.periods
            else _supplied_sides(source, manifest.column(data.split)),
            **recorded.rows[["record", "taken", "untimely"]],
        },
        dtype=str,
    )
    gone = kept_out("patient", rows.patient) | kept_out("source", rows.source)
    rows, cells = rows[~gone], cells[~gone]
    if withdrawn := withdrawn + int(gone.sum()):
        dropped[WITHDRAWN] = {"rows": withdrawn, "columns": [], "groups": {}}
    if gone.any() and cache.writable:  # it has their histories
        (cache.folder / CACHED).unlink(missing_ok=True)
    _check_bags(source, rows, data)
    rows.attrs, cells.attrs = {}, {}  # they hold the manifest's path, which may move
    unmatched = _unmatched(consenting, data)
    unlisted = (
        sorted(set(whole.unlisted) - set(label_paths(whole, data.annotation)))
        if whole.unlisted
        else []
    )
    records = (
        pack(unpack(recorded.packed).only(rows.record))
        if recorded.packed and gone.any()
        else recorded.packed
    )
    return Inventory(
        rows, cells, dropped, unmatched, unlisted, list(rule), recorded.counts, records
    )


def _numbered(ids: pd.Series, mark: str = "\n") -> pd.Series:
    repeat = ids.groupby(ids).cumcount()
    return ids.where(repeat == 0, ids + mark + (repeat + 1).astype(str))


def _check_bags(source: str, rows: pd.DataFrame, data: Data) -> None:
    bagged = rows[rows.bag != ""]
    for role, noun in (("patient", "patient"), ("target", "label")):
        if len(mixed := bagged[bagged.groupby("bag")[role].transform("nunique") > 1]):
            own = mixed.index[mixed.bag == mixed.bag.iloc[0]].tolist()
            raise InputError(
                f"{source}: row {some(own)}: expected one {noun} for each `{data.bag}`, found "
                "several. Correct them, or give data.bag a column that names each case."
            )


def _own_ids(images: pd.Series, cells: pd.DataFrame) -> pd.Series:
    """A row is known by its image or, lacking one, by its content."""
    bare = cells[images == ""]
    content = pd.util.hash_pandas_object(bare, index=False).astype(str)
    return images.mask(images == "", _numbered(content)) if len(bare) else images


def _count_dropped(before: pd.DataFrame, after: pd.DataFrame, by: list[str], data: Data) -> Json:
    groups = group_cells(before, data)[0].drop(after.index).filter(data.attributes)
    return {
        "rows": len(before) - len(after),
        "columns": by,
        "groups": {name: groups[name].value_counts().sort_index().to_dict() for name in groups},
    }


def read_sides(cells: pd.Series) -> pd.Series:
    """Each cell as a side of the split: "" for a blank, and NaN for any other text."""
    return cells.map({cell: _SIDES.get(fold(cell)) for cell in cells.unique()})


def _supplied_sides(source: str, cells: pd.Series | None) -> pd.Series | str:
    fix = "Correct it, or remove data.split and let vitrail split."
    return _one_of(source, cells, _SIDES, "train, validation or test", fix)


def _synthesised(source: str, cells: pd.Series | None) -> pd.Series | str:
    marks = dict.fromkeys(YES, "yes") | dict.fromkeys(("", *NO), "")
    return _one_of(source, cells, marks, "yes, no or a blank", "Correct it.")


def _one_of(
    source: str, cells: pd.Series | None, meanings: dict[str, str], expected: str, fix: str
) -> pd.Series | str:
    if cells is None:
        return ""
    read = cells.map({cell: meanings.get(fold(cell)) for cell in cells.unique()})
    if read.isna().any():
        raise BadCell(int(read.isna().argmax()), expected, fix).among(cells, source)
    return read


def _unmatched(manifest: Manifest, data: Data) -> list[str]:
    def present(column: str, separator: str) -> set[str]:
        cells = manifest.table[find_column(manifest.table, column)].unique()
        return {fold(piece) for cell in cells for piece in (cell, *cell.split(separator))}

    named = [(f"data.exclude.{column}", column, values) for column, values in data.exclude.items()]
    if data.label:
        named.append(("data.label_map", data.label, [key for key in data.label_map if key != "*"]))
        named.append(("data.negative", data.label, [data.negative] if data.negative else []))
    return [
        f"{key}: {value}"
        for key, column, values in named
        for value in sorted(set(map(fold, values)) - present(column, data.separator or "|"))
    ]
