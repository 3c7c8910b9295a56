"""FHIR R4 or R5 resources: bulk NDJSON, or one Bundle. Each is dated when it became known."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from vitrail.data.events.gathering import ALWAYS, Gathering
from vitrail.errors import InputError
from vitrail.files import Json

MAX_RESOURCE_BYTES = 64 << 20
_SYSTEMS = {
    "loinc": "LOINC",
    "snomed": "SNOMED",
    "rxnorm": "RxNorm",
    "icd-10-pcs": "ICD10PCS",
    "icd-10": "ICD10CM",
    "icd-9": "ICD9CM",
    "atc": "ATC",
    "cvx": "CVX",
    "cpt": "CPT",
}
# By resource: where its code may be, and its times, of which the first that is there counts.
_CODED = {
    "Observation": ("code", "issued effectiveDateTime effectiveInstant effectivePeriod.end"),
    "Condition": ("code", "recordedDate"),
    "Procedure": (
        "code",
        "performedDateTime performedPeriod.end occurrenceDateTime occurrencePeriod.end",
    ),
    "MedicationRequest": ("medicationCodeableConcept medication.concept", "authoredOn"),
    "MedicationAdministration": (
        "medicationCodeableConcept medication.concept",
        "effectiveDateTime effectivePeriod.start occurenceDateTime",
    ),
    "Immunization": ("vaccineCode", "occurrenceDateTime"),
}
_VOID = {"entered-in-error", "cancelled", "not-done", "refuted", "planned", "draft"}
_FIELDS = ("patient", "visit", "time", "code", "value")
_AT_ONCE = 200_000  # events
Event = tuple[str, str, str, str, str, int]  # the `_FIELDS`, and a line


def is_fhir(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def add_fhir(into: Gathering, name: str, file: BinaryIO) -> None:
    events = _all_events(name, file)
    while batch := list(islice(events, _AT_ONCE)):
        for timeless in (ALWAYS, np.nan):
            if own := [e for e in batch if (e[3] == "gender") == (timeless == ALWAYS)]:
                *columns, lines = zip(*own, strict=True)
                table = dict(zip(_FIELDS, map(pa.array, columns), strict=True))
                into.add(table, lambda place: f"{name}: line {lines[place]}", timeless)  # noqa: B023


def _all_events(name: str, file: BinaryIO) -> Iterator[Event]:
    lines: Iterable[bytes] = iter(lambda: file.readline(MAX_RESOURCE_BYTES), b"")
    if not file.readline(MAX_RESOURCE_BYTES).rstrip().endswith(b"}"):  # it is indented
        lines = (file.read(MAX_RESOURCE_BYTES) for _ in range(1))
    file.seek(0)
    for number, line in enumerate(lines, start=1):
        try:
            for resource in _resources(json.loads(line)) if line.strip() else []:
                yield from ((*map(str, own), number) for own in _events(resource))  # type: ignore[misc]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{name}: line {number}: expected a FHIR resource of up to "
                f"{MAX_RESOURCE_BYTES:,} bytes, found something else ({type(error).__name__}). "
                "Export it again."
            ) from None


def _resources(resource: Json) -> list[Json]:
    if resource["resourceType"] != "Bundle":
        return [resource]
    return [entry["resource"] for entry in resource.get("entry", []) if "resource" in entry]


def _at(resource: Any, paths: str) -> Any:
    """What lies at the first of several dotted paths. Of a list, the first item is taken."""
    for path in paths.split():
        found = resource
        for step in path.split("."):
            found = found.get(step, {})
            found = (found or [{}])[0] if isinstance(found, list) else found
        if found != {}:
            return found
    return ""


def _id(reference: str) -> str:
    return re.split(r"[/:]", reference.partition("/_history")[0])[-1]


def _code(concept: Any) -> str:
    if not concept or not (code := _at(concept, "coding.code")):
        return ""  # its `text` is free, and may name someone
    system = _at(concept, "coding.system").lower()
    known = next((name for mark, name in _SYSTEMS.items() if mark in system), None)
    return f"{known or _id(system.rstrip('/')) or 'local'}/{code}"


def _time(text: str) -> str:
    """A year or a month alone counts from the next one's start, when it is surely past."""
    return str((np.datetime64(text) + 1).astype("M8[D]")) if len(text) in (4, 7) else text


def _events(resource: Json) -> Iterator[tuple[object, ...]]:
    sort = resource["resourceType"]
    if sort == "Patient":
        yield resource["id"], "", "", "gender", resource.get("gender", "")
        yield resource["id"], "", _time(resource.get("birthDate", "")), "birth", ""
        return
    if _VOID & {resource.get("status"), _at(resource, "verificationStatus.coding.code")}:
        return
    patient = _id(_at(resource, "subject.reference patient.reference"))
    if sort == "Encounter":
        period, visit = _at(resource, "period actualPeriod") or {}, resource["id"]
        setting = _at(resource, "class.code class.coding.code")
        yield patient, visit, _time(period.get("start", "")), "admission", setting
        if "end" in period:
            yield patient, visit, _time(period["end"]), "discharge", ""
    elif sort in _CODED:
        codes, times = _CODED[sort]
        visit = _id(_at(resource, "encounter.reference context.reference"))
        time = _time(_at(resource, times))
        if sort == "Condition" and not (time or visit):
            time = _time(_at(resource, "onsetDateTime"))
        for part in [*resource.get("component", []), resource]:
            value = _at(part, "valueQuantity.value valueInteger valueBoolean valueString")
            if value == "" and "component" in part and "valueCodeableConcept" not in part:
                continue  # a panel, which says no more than its parts
            if sort == "Observation" and value == "":
                value = _at(part, "valueCodeableConcept.coding.code")
                value = value and f"code {value}"  # its digits are no measurement
            elif comparator := _at(part, "valueQuantity.comparator"):
                value = f"{comparator}{value}"
            drug = _at(part, "medicationReference.reference medication.reference.reference")
            yield (
                patient,
                visit,
                time,
                _code(_at(part, codes)) or (drug and f"Medication/{_id(drug)}"),
                value,
            )
