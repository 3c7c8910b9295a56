"""Patients or images on more than one side of the split, today or over time."""

from collections.abc import Iterator

import pandas as pd

from vitrail.audit.findings import Audited, Finding, Severity, finding
from vitrail.data.groups import blank
from vitrail.data.inventory import read_sides
from vitrail.data.names import is_patient, is_unit
from vitrail.data.split import spanning
from vitrail.text import column_key, counted, some

_FIX = "Correct that column, or remove data.split and let vitrail split by patient."


def _spread(leaked: pd.DataFrame, key: str, noun: str) -> str:
    seen = leaked[key][leaked.side == "train"]
    tested = int((leaked[key].isin(seen) & (leaked.side == "test")).sum())
    return (
        f"puts {counted(leaked[key].nunique(), noun)} on more than one side (row "
        f"{some(sorted(leaked.index), 3)}), which gives away {counted(tested, 'test image')} in "
        "training"
    )


def find_split_leaks(data: Audited) -> Iterator[Finding]:
    split = data.config.split
    columns = [split, data.config.patient_column]
    for key, noun in (("patient", "patient"), ("copies", "duplicated image")):
        leaked = spanning(data.cases, key)
        if key == "copies":  # one patient's own are in the finding before
            leaked = leaked[leaked.groupby(key).patient.transform("nunique") > 1]
        if len(leaked):
            message = f"`{split}` {_spread(leaked, key, noun)}."
            files = leaked.groupby(key).image.apply(sorted).sort_values().explode()
            yield finding(
                "split_leak",
                "block",
                [key],
                len(leaked),
                message,
                _FIX,
                columns,
                files,
                placed=leaked,
            )
    if len(moved := data.cases[data.cases.earlier != ""]):
        message = (
            f"`{split}` moves {counted(moved.patient.nunique(), 'patient')} to another side than "
            f"earlier models had them on (row {some(sorted(moved.index), 3)}), so a champion could "
            "be tested on its own training data."
        )
        files = sorted(moved.image)
        yield finding(
            "split_leak",
            "block",
            ["moved"],
            len(moved),
            message,
            _FIX,
            columns,
            files,
            placed=moved,
        )


def find_other_patient_ids(data: Audited) -> Iterator[Finding]:
    """`patient: none`, or a row number, would hide every leak."""
    all_differ = data.used.patient.is_unique
    for name, cells in data.inventory.cells.items():
        is_own = column_key(name) == column_key(data.config.patient)
        if is_own or not (is_patient(name) or (all_differ and is_unit(name))):
            continue
        ids = cells[~blank(cells, data.config.missing)].reindex(data.used.index).dropna()
        # An anonymiser may give everyone the same id, and visits are numbered from 1 for each.
        counts = ids.value_counts()
        ids = ids[ids.map(counts) <= max(10, len(ids) / 5)]
        leaked = spanning(data.used.loc[ids.index].assign(other=ids), "other")
        leaked = leaked[leaked.groupby("other").patient.transform("nunique") > 1]
        if len(leaked):
            # Beside real patient ids, it may be a number that two hospitals both use.
            severity: Severity = "block" if all_differ or len(leaked) > len(ids) / 20 else "warn"
            yield finding(
                "split_leak",
                severity,
                ["other id", column_key(name)],
                len(leaked),
                f"`{name}` seems to identify patients too, and splitting by "
                f"`patient: {data.config.patient}` {_spread(leaked, 'other', 'such patient')}.",
                f"Set `patient: {name}` in params.yaml, or correct the ids.",
                [name],
                sorted(leaked.image),
                placed=leaked,
            )


def find_unused_splits(data: Audited) -> Iterator[Finding]:
    for name, cells in data.inventory.cells.items():
        if cells.nunique() > 12 or column_key(name) == column_key(data.config.split or ""):
            continue
        sides = read_sides(cells)
        if sides.notna().all() and len(
            leaked := spanning(data.cases.assign(side=sides), "patient")
        ):
            yield finding(
                "split_leak",
                "warn",
                ["unused", column_key(name)],
                len(leaked),
                f"`{name}` is a supplied split that {_spread(leaked, 'patient', 'patient')}.",
                "vitrail does not use it. Distrust figures that others report on it.",
                [name, data.config.patient_column],
                sorted(leaked.image),
            )
