"""DICOM headers: parsing them, and which fields may be kept."""

import io
import logging
import re
import warnings
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from vitrail.data.decode.limits import Unreadable, check_inflated_size, refusing
from vitrail.data.decode.sources import has_preamble, is_dicom, is_dicom_file, source_files
from vitrail.errors import InputError
from vitrail.text import column_key, did_you_mean

_IMPLICIT, _BIG_ENDIAN = "1.2.840.10008.1.2", "1.2.840.10008.1.2.2"
_EXPLICIT, _DEFLATED = "1.2.840.10008.1.2.1", "1.2.840.10008.1.2.1.99"
_FIRST_PIXEL_TAG = 0x7FE00008
_AGE_FROM = ("PatientBirthDate", "StudyDate")
# These describe the device and the technique. Nobody types them in for one patient.
ALLOWED = (
    "Modality",
    "SOPClassUID",
    "TransferSyntaxUID",
    "ImageType",
    "Manufacturer",
    "ManufacturerModelName",
    "BodyPartExamined",
    "ViewPosition",
    "PatientPosition",
    "Laterality",
    "ImageLaterality",
    "PhotometricInterpretation",
    "PresentationIntentType",
    "BitsStored",
    "SliceThickness",
    "KVP",
    "ConvolutionKernel",
    "MagneticFieldStrength",
    "RepetitionTime",
    "EchoTime",
    "BurnedInAnnotation",
    "RecognizableVisualFeatures",
    "LossyImageCompression",
)
_WARNINGS = {
    "BurnedInAnnotation": "YES",
    "RecognizableVisualFeatures": "YES",
    "LossyImageCompression": "01",
}

# pydicom's warnings quote header values. Those that bear on pixels are checks in this package.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").propagate = False


@cache
def tag_of(keyword: str) -> Any:
    from pydicom.tag import Tag

    return Tag(keyword)


def parse(stream: BinaryIO, only: Collection[int] = ()) -> Any:
    """A pydicom data set. With `only`, reading stops after the last of those tags.

    `dcmread` does the same, except that it inflates without a limit.
    """
    from pydicom.dataset import FileMetaDataset
    from pydicom.filereader import read_dataset
    from pydicom.uid import UID

    stream.seek(132 if has_preamble(stream.read(132)) else 0)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    syntax = meta.get("TransferSyntaxUID")
    if syntax == _DEFLATED:
        deflated = stream.read()
        check_inflated_size(deflated)
        stream = io.BytesIO(zlib.decompress(deflated, -zlib.MAX_WBITS))
    last = min(max(map(int, only)), _FIRST_PIXEL_TAG - 1) if only else 0
    header = read_dataset(
        stream,
        not syntax or syntax == _IMPLICIT,  # pydicom corrects this from the first element
        syntax != _BIG_ENDIAN,
        stop_when=(lambda tag, *_: int(tag) > last) if only else None,
        specific_tags=list(only) or None,
    )
    header.file_meta = FileMetaDataset(meta)
    if not syntax:
        header.file_meta.TransferSyntaxUID = UID(
            _IMPLICIT if header.original_encoding[0] else _EXPLICIT
        )
    return header


def field(header: Any, keyword: str) -> Any:
    """The value, or None. Several times faster than `Dataset.get` when it is absent."""
    tag = tag_of(keyword)
    return header[tag].value if tag in header.keys() else None  # noqa: SIM118


def text(header: Any, keyword: str) -> str:
    from pydicom.multival import MultiValue

    tag = tag_of(keyword)
    value = field(header.file_meta if tag >> 16 == 2 else header, keyword)
    parts = value if isinstance(value, MultiValue | list) else [value]
    # Binary values and sequences have no text.
    plain = [p for p in parts if p is not None and not isinstance(p, bytes | type(header))]
    return "\\".join(str(part).strip("\0 ") for part in plain)


def anonymous_fields(first: Any, series: Sequence[Any]) -> dict[str, str]:
    """The allowed fields that `first` has. A warning on any file holds for the whole series."""
    kept = {}
    for keyword in ALLOWED:
        with suppress(ValueError):  # a malformed number here is no reason to refuse the pixels
            kept[keyword] = text(first, keyword)
    for keyword, warning in _WARNINGS.items():
        if any(text(header, keyword) == warning for header in series):
            kept[keyword] = warning
    return {keyword: value for keyword, value in kept.items() if value}


def read_header(path: Path, keywords: Sequence[str]) -> dict[str, str]:
    """Fields of a file, or of the first image of a series folder. "" for an absent one."""
    keyword_of, files = {name: dicom_keyword(name) for name in keywords}, source_files(path)
    in_folder = files != [path]
    with refusing("DICOM"):
        for file in filter(is_dicom_file, files):
            with file.open("rb") as stream:
                if (found := _fields(stream, keyword_of, of_image=in_folder)) is not None:
                    return found
    raise Unreadable("a folder with no DICOM image in it" if in_folder else "not a DICOM file")


def header_of(files: Sequence[bytes], keywords: Sequence[str]) -> dict[str, str]:
    """The fields of the first DICOM file among these contents, and none if there is none."""
    first = next(filter(is_dicom, files), None)
    with refusing("DICOM"):
        return (first and _fields(io.BytesIO(first), {k: k for k in keywords}, False)) or {}


def _fields(stream: BinaryIO, keyword_of: dict[str, str], of_image: bool) -> dict[str, str] | None:
    needed = [*keyword_of.values(), "SpecificCharacterSet", *["Rows"] * of_image]
    if "PatientAge" in needed:
        needed += _AGE_FROM
    header = parse(stream, [tag_of(keyword) for keyword in needed])
    if of_image and not field(header, "Rows"):
        return None
    return {
        name: text(header, keyword) or (_age(header) if keyword == "PatientAge" else "")
        for name, keyword in keyword_of.items()
    }


def _age(header: Any) -> str:
    """In whole years, written as DICOM does: `060Y`."""
    born, seen = (re.sub(r"[.-]", "", text(header, keyword)) for keyword in _AGE_FROM)
    date = r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    if not (re.fullmatch(date, born) and re.fullmatch(date, seen)) or seen < born:
        return ""
    return f"{(int(seen) - int(born)) // 10_000:03}Y"


@cache
def dicom_keyword(name: str) -> str:
    """The exact keyword for a name in any letter case or spacing."""
    from pydicom.datadict import keyword_dict

    if name and name in keyword_dict:
        return name
    # The standard prints `Patient's Sex` for PatientSex.
    key = column_key(re.sub(r"'s\b", "", name, flags=re.IGNORECASE))
    keywords = list(filter(None, keyword_dict))
    for keyword in keywords:
        if keyword.lower() == key:
            return keyword
    hint = did_you_mean(key, keywords)
    raise InputError(f"expected a DICOM keyword such as `PatientID`, found `{name}`.{hint}")
