"""A result as a FHIR R4 transaction, with an Observation and a DiagnosticReport."""

import base64

from vitrail.files import Json, json_bytes
from vitrail.hospital.result import Result

_TERMS = "http://terminology.hl7.org/CodeSystem"
_UCUM = "http://unitsofmeasure.org"


def _concept(system: str, code: str) -> Json:
    return {"coding": [{"system": f"{_TERMS}/{system}", "code": code}]}


def transaction(result: Result) -> bytes:
    """Each is PUT under its prediction's id, so that sending it twice makes one of each."""
    entries = [
        {"resource": own, "request": {"method": "PUT", "url": f"{own['resourceType']}/{own['id']}"}}
        for told in filter(None, (result, result.replaces))
        for own in _resources(told)
    ]
    return json_bytes({"resourceType": "Bundle", "type": "transaction", "entry": entries})


def _uid(value: str) -> Json:
    return {"system": "urn:dicom:uid", "value": f"urn:oid:{value}"}


def _resources(result: Result) -> tuple[Json, Json]:
    id_, moment = result.answer["id"], result.time.isoformat(timespec="seconds")
    study = [{"type": "ImagingStudy", "identifier": _uid(result.field("StudyInstanceUID"))}]
    images = [{"identifier": _uid(uid), "display": name} for name, uid in result.images.items()]
    shared: Json = {
        "id": id_,
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{id_}"}],
        "status": "entered-in-error" if result.withdrawn else "preliminary",
        "code": {"text": result.problem},
        "issued": moment,
    }
    if patient := result.field("PatientID"):
        issuer = result.field("IssuerOfPatientID")
        identifier = {"value": patient} | ({"assigner": {"display": issuer}} if issuer else {})
        shared["subject"] = {"type": "Patient", "identifier": identifier}
    if accession := result.field("AccessionNumber"):
        identifier = {"type": _concept("v2-0203", "ACSN"), "value": accession}
        shared["basedOn"] = [{"type": "ServiceRequest", "identifier": identifier}]
    observation = {
        "resourceType": "Observation",
        **shared,
        "category": [_concept("observation-category", "imaging")],
        "device": {"display": f"{result.problem}, version {result.answer['model']}"},
        "derivedFrom": study + images,
        "bodySite": {"text": result.place},
        "note": [{"text": result.conclusion}],
    }
    if result.decided:
        observation["valueCodeableConcept"] = {"text": result.decision}
    else:
        observation["dataAbsentReason"] = _concept("data-absent-reason", "unknown")
    if result.scores:
        observation["component"] = [
            {
                "code": {"text": name},
                "valueQuantity": {"value": score, "system": _UCUM, "code": unit},
            }
            for name, (score, unit) in result.scores.items()
        ]
    report = {
        "resourceType": "DiagnosticReport",
        **shared,
        "category": [_concept("v2-0074", "RAD")],
        "imagingStudy": study,
        "result": [{"reference": f"Observation/{id_}"}],
        "conclusion": result.conclusion,
    }
    if result.draft:
        content = base64.b64encode(result.draft.encode()).decode()
        report["presentedForm"] = [
            {"contentType": "text/plain; charset=utf-8", "title": "Draft", "data": content}
        ]
    return observation, report
