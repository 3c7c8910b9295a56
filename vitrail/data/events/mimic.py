"""MIMIC-IV's `hosp` tables. A diagnosis is coded after the stay, so it is dated at discharge."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa

from vitrail.data.events.gathering import ALWAYS, Gathering, as_text
from vitrail.data.events.table import batches_of
from vitrail.errors import InputError
from vitrail.text import quoted

START = "admittime"
_ICD = ("hadm_id", "icd_code", "icd_version")
TABLES = {
    "patients": ("gender", "anchor_age", "anchor_year"),
    "admissions": ("hadm_id", "admittime", "dischtime", "admission_type", "discharge_location"),
    "diagnoses_icd": _ICD,
    "procedures_icd": _ICD,
    "prescriptions": ("hadm_id", "starttime", "drug"),
    "labevents": ("hadm_id", "charttime", "storetime", "itemid", "valuenum"),
}
Opener = Callable[[], AbstractContextManager[BinaryIO]]


def is_export(tables: Collection[str]) -> bool:
    return "patients" in tables and "admissions" in tables


def add_mimic(into: Gathering, files: Mapping[str, tuple[str, Opener]]) -> None:
    """`files` has, by table, a file's name and what opens it."""
    discharges: dict[str, str] = {}
    for table in filter(files.__contains__, TABLES):
        name, opener = files[table]
        wanted = ["subject_id", *TABLES[table]]
        with opener() as file:
            for batch in batches_of(name, file, wanted):
                if absent := [own for own in wanted if own not in batch.table.schema.names]:
                    raise InputError(
                        f"{name}: expected MIMIC-IV's columns, found no {quoted(absent)}. Use the "
                        "file as it was published."
                    )
                rows = pa.table({k: as_text(batch.table[k]) for k in wanted}).to_pandas()
                if table == "admissions":
                    discharges |= dict(zip(rows.hadm_id, rows.dischtime, strict=True))
                for events in _events(table, rows, discharges):
                    own = pd.DataFrame(
                        {"patient": rows.subject_id, "visit": rows.get("hadm_id", ""), **events}
                    )
                    into.add(
                        {key: pa.array(cells, pa.string()) for key, cells in own.items()},
                        lambda place: f"{name}: row {batch.rows[place]}",  # noqa: B023
                        ALWAYS if table == "patients" else float("nan"),
                    )


def _events(table: str, rows: pd.DataFrame, discharges: Mapping[str, str]) -> Iterator[Any]:
    match table:
        case "patients":
            years = rows[["anchor_year", "anchor_age"]].apply(pd.to_numeric, errors="coerce")
            born = (years.anchor_year - years.anchor_age).astype("Int64").astype(str) + "-01-01"
            yield {"time": "", "code": "gender", "value": rows.gender}
            yield {"time": born.fillna(""), "code": "birth"}
        case "admissions":
            yield {"time": rows.admittime, "code": "admission", "value": rows.admission_type}
            yield {"time": rows.dischtime, "code": "discharge", "value": rows.discharge_location}
        case "diagnoses_icd" | "procedures_icd":
            system = "CM/" if table == "diagnoses_icd" else "PCS/"
            code = "ICD" + rows.icd_version + system + rows.icd_code
            yield {"time": rows.hadm_id.map(discharges).fillna(""), "code": code}
        case "prescriptions":
            yield {"time": rows.starttime, "code": "drug/" + rows.drug.str.lower()}
        case "labevents":  # a result is known once it is stored, and not when blood is drawn
            known = rows.storetime.mask(rows.storetime == "", rows.charttime)
            yield {"time": known, "code": "lab/" + rows.itemid, "value": rows.valuenum}
