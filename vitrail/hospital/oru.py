"""A result as an HL7 v2.5.1 ORU^R01 message."""

from vitrail.hospital.result import Result, code_of

_ESCAPES = str.maketrans(
    {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\"}
    | {chr(control): " " for control in range(32)}
)


def _field(*components: object) -> str:
    return "^".join(str(part).translate(_ESCAPES) for part in components).rstrip("^")


def _segment(name: str, fields: dict[int, str]) -> str:
    first = 2 if name == "MSH" else 1  # MSH-1 is the separator itself
    return "|".join([name, *(fields.get(n, "") for n in range(first, max(fields) + 1))])


def message(result: Result) -> bytes:
    """Its control id and filler number come from the prediction's id, so a resend has the same."""
    id_, moment = result.answer["id"], f"{result.time:%Y%m%d%H%M%S%z}"
    # DICOM has the prefix before the suffix, and HL7 after it.
    names = [*result.field("PatientName").partition("=")[0].split("^"), *[""] * 4]
    header = {2: "^~\\&", 3: "VITRAIL", 7: moment, 9: "ORU^R01^ORU_R01"}
    header |= {
        10: ("W" * result.withdrawn + id_.replace("-", ""))[:20],
        11: "P",
        12: "2.5.1",
        18: "UNICODE UTF-8",
    }
    patient = {
        1: "1",
        3: _field(result.field("PatientID") or '""', "", "", result.field("IssuerOfPatientID")),
        5: _field(*names[:3], names[4], names[3]) or '""',
        7: _field(result.field("PatientBirthDate")),
        8: _field(result.field("PatientSex")),
    }
    order = {1: "1", 3: _field(id_, "VITRAIL"), 4: _field("VITRAIL", result.problem, "L")}
    order |= {
        18: _field(result.field("AccessionNumber")),
        22: moment,
        24: "RAD",
        25: "C" if result.withdrawn else "P",
    }
    values = [
        ("ST", ("113014", "DICOM Study", "DCM"), result.field("StudyInstanceUID")),
        *(("ST", (name, name, "L"), uid) for name, uid in result.images.items()),
        ("ST", ("decision", "Decision", "L"), result.decision),
        *(
            ("NM", (code_of(name), name, "L"), f"{own:.6f}")
            for name, (own, _) in result.scores.items()
        ),
        ("TX", ("conclusion", "Conclusion", "L"), result.conclusion),
    ]
    units = {name: unit for name, (_, unit) in result.scores.items() if unit != "1"}
    status = "W" if result.withdrawn else "P"  # wrong, or preliminary
    segments = [_segment("MSH", header), _segment("PID", patient), _segment("OBR", order)]
    segments += [
        _segment(
            "OBX",
            {
                1: str(n),
                2: type_,
                3: _field(*code),
                4: str(n),
                5: _field(value),
                6: _field(units.get(code[1], "")),
                11: status,
            },
        )
        for n, (type_, code, value) in enumerate(values, start=1)
    ]
    return ("\r".join(segments) + "\r").encode()
