"""A result as a DICOM structured report (TID 1500), and its heat map as a secondary capture."""

import base64
import io
from copy import deepcopy
from typing import Any

import highdicom as hd
import imagecodecs
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage, ExplicitVRLittleEndian

import vitrail
from vitrail.data.encode.dicom_seg import MANUFACTURER
from vitrail.hospital.inbox import UIDS
from vitrail.hospital.result import Result, code_of

_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_STUDY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")
_ALSO = ("IssuerOfPatientID", "StudyDescription")
_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_COMMENT = Code("121106", "DCM", "Comment")


def _code(meaning: str) -> Code:
    return Code(code_of(meaning), "99VITRAIL", meaning.replace("\\", "/")[:64])


def _evidence(result: Result) -> list[Dataset]:
    """UIDs alone: highdicom refuses much that real headers hold. `_encoded` copies the rest."""
    bare = [Dataset() for _ in result.sources]
    for own, source in zip(bare, result.sources, strict=True):
        for keyword in (*_PATIENT, *_STUDY):
            setattr(own, keyword, None)
        for keyword in (*UIDS, "SOPClassUID"):
            own[keyword] = source[keyword]
    return bare


def _series(result: Result, role: str, number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": result.uid(f"{role} series"),
        "series_number": number,
        "sop_instance_uid": result.uid(role),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "software_versions": vitrail.__version__,
        "series_description": f"{result.problem[:48]} {role}",
        "specific_character_set": "ISO_IR 192",
        "transfer_syntax_uid": ExplicitVRLittleEndian,
    }


def _encoded(instance: Dataset, result: Result) -> bytes:
    source = result.sources[0]
    source.decode()  # from its own character set
    for keyword in (*_PATIENT, *_STUDY, *_ALSO):
        if keyword in source:
            instance[keyword] = deepcopy(source[keyword])
    if instance.PatientName:
        instance.PatientName = str(instance.PatientName)  # it remembers its old bytes
    instance.ContentDate, instance.ContentTime = f"{result.time:%Y%m%d %H%M%S}".split()
    instance.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def structured_report(result: Result) -> bytes:
    sr, evidence = hd.sr, _evidence(result)
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(result.uid("prediction"), result.answer["id"]),
        algorithm_id=sr.AlgorithmIdentification(result.problem, str(result.answer["model"])),
        measurements=[
            sr.Measurement(
                _code(name), score, Code(unit, "UCUM", "no units" if unit == "1" else unit)
            )
            for name, (score, unit) in result.scores.items()
        ],
        qualitative_evaluations=[
            sr.QualitativeEvaluation(_code("Decision"), _code(own)) for own in result.findings
        ],
        source_images=[
            sr.SourceImageForMeasurementGroup(own.SOPClassUID, own.SOPInstanceUID)
            for own in evidence
        ],
    )
    group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, result.conclusion, "CONTAINS"))
    device = sr.DeviceObserverIdentifyingAttributes(result.uid("device"), MANUFACTURER)
    observer = sr.ObserverContext(sr.CodedConcept("121007", "DCM", "Device"), device)
    context = sr.ObservationContext(observer_device_context=observer)
    report = sr.MeasurementReport(context, _PROCEDURE, [group])
    about = _series(result, "result", 9901)
    if old := result.replaces:
        about["previous_versions"] = [earlier := _evidence(old)[0]]
        earlier.add_new("SOPClassUID", "UI", ComprehensiveSRStorage)
        earlier.add_new("SeriesInstanceUID", "UI", old.uid("result series"))
        earlier.add_new("SOPInstanceUID", "UI", old.uid("result"))
    return _encoded(
        sr.ComprehensiveSR(evidence, report[0], is_complete=not result.draft, **about), result
    )


def secondary_capture(result: Result) -> bytes:
    heat_map, evidence = result.answer["heat_map"], _evidence(result)
    capture = hd.sc.SCImage.from_ref_dataset(
        evidence[0],
        imagecodecs.png_decode(base64.b64decode(heat_map["png"])),
        "RGB",
        8,
        "PATIENT",
        patient_orientation=("L", "F"),
        **_series(result, "heat map", 9902),
    )
    capture.PatientOrientation = []  # highdicom wants one, and none is known
    capture.ImageComments = (
        f"Evidence for {heat_map['about']}. " * bool(heat_map["about"]) + result.conclusion
    )
    return _encoded(capture, result)
