"""What the name of a column says about its content."""

import re

_ATTRIBUTES = {"sex", "gender", "race", "ethnicity", "ethnic", "fitzpatrick", "skintone"}
_ACQUISITION = {
    *("site", "hospital", "institution", "centre", "center", "clinic", "facility", "location"),
    *("device", "scanner", "manufacturer", "vendor", "camera", "station", "machine"),
    *("view", "projection", "modality", "protocol", "localization", "localisation"),
}
DEATHS = {"death", "died", "mortality", "expire"}


def words(column: str) -> set[str]:
    """`dicom:PatientID` and `patient_id` both have `patient` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", column)
    return set(re.findall(r"[a-z]+", spaced.lower())) - {"dicom"}


def is_age(column: str) -> bool:
    """An age in years."""
    units = {
        "hours",
        "d",
        "day",
        "days",
        "wk",
        "wks",
        "week",
        "weeks",
        "mo",
        "mos",
        "month",
        "months",
    }
    others = units | {"gestational", "group", "band"}
    return "age" in words(column) and not words(column) & others


def is_date(column: str) -> bool:
    return bool(words(column) & {"date", "datetime", "timestamp"})


def is_prediction_time(column: str) -> bool:
    named = words(column)
    return bool(named & {"until", "cutoff"}) or bool(
        named & {"prediction", "index"} and named & {"time", "date"}
    )


def is_patient(column: str) -> bool:
    people, numbers = {"patient", "pat", "pt", "subject", "person", "participant"}, {"id", "no"}
    named = words(column) - {"number", "nr", "num", "code", "key", "anon", "pseudo", *numbers}
    joined = {f"{who}id" for who in people} | {"pid", "mrn"}
    return len(named) == 1 and named <= people | joined


def is_unit(column: str) -> bool:
    """Part of one patient, and the next best thing where patients are not known."""
    parts = {"lesion", "case", "study", "exam", "slide", "visit", "admission", "hadm", "eye"}
    return bool(words(column) & parts and words(column) & {"id", "uid"})


def is_attribute(column: str) -> bool:
    return is_age(column) or bool(words(column) & _ATTRIBUTES)


def is_acquisition(column: str) -> bool:
    # `In-hospital_death` names no hospital.
    return bool(words(column) & _ACQUISITION) and not words(column) & DEATHS


def meaning_of(column: str) -> str:
    """Equal for `Sex` and `gender`, and for `age` and `anchor_age`."""
    if is_age(column):
        return "age"
    return "sex" if words(column) & {"sex", "gender"} else " ".join(sorted(words(column))) or column


def is_protected(column: str) -> bool:
    social = {"insurance", "marital", "language", "religion"}
    return is_attribute(column) or bool(words(column) & social)
