"""A mask as a DICOM segmentation of the images that it was made from."""

import hashlib
import io
import re
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import vitrail
from vitrail.data.decode.dicom import image_headers
from vitrail.data.decode.frames import frames_of
from vitrail.data.decode.placing import frame_steps, indices
from vitrail.files import sha256_json
from vitrail.imaging.masks import Mask

MANUFACTURER = "vitrail"
# The standard wants these present, if only empty. Anonymisers remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)


def write_segments(mask: Mask, source: Sequence[bytes], model: str) -> bytes | None:
    """None for images that no segmentation can refer to, such as a cine loop or those of no study.

    Its UIDs follow from the images and the model, so one that is sent twice is stored once.
    """
    import highdicom as hd
    from pydicom.sr.coding import Code

    headers = image_headers(source)
    digest = sha256_json([model, *sorted(hashlib.sha256(own).hexdigest() for own in source)])

    def uid(role: str) -> str:
        return f"2.25.{uuid.uuid5(uuid.UUID(digest[:32]), role).int}"

    if (planes := _planes(mask, headers)) is None:
        return None
    for header in headers:
        _complete(header, mask, uid("frame of reference"))
    algorithm = hd.AlgorithmIdentificationSequence(
        MANUFACTURER, Code("123110", "DCM", "Artificial Intelligence"), model[:12]
    )
    segments = [
        hd.seg.SegmentDescription(
            number,
            label := name.replace("\\", "/")[:64],
            Code("85756007", "SCT", "Tissue"),
            Code(sha256_json(name)[:16], "99VITRAIL", label),
            "AUTOMATIC",
            algorithm,
        )
        for number, name in enumerate(mask.names, start=1)
    ]
    about: Any = (
        uid("series"),
        9903,
        uid("instance"),
        1,
        MANUFACTURER,
        MANUFACTURER,
        vitrail.__version__,
        model[:12],
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the patient's name
            segmentation = hd.seg.Segmentation(
                headers, planes, "BINARY", segments, *about, specific_character_set="ISO_IR 192"
            )
            segmentation.save_as(content := io.BytesIO(), enforce_file_format=True)
    except (AttributeError, KeyError, ValueError, TypeError):
        return None
    return content.getvalue()


def _planes(mask: Mask, headers: Sequence[Any]) -> Any:
    """The mask of each frame, in the order and the orientation of the files."""
    frames = [frame for header in headers for frame in frames_of(header)]
    if len(frames) == 1:
        return mask.values[None]
    shape, planes = (headers[0].Rows, headers[0].Columns), []
    for frame in frames:
        if (steps := frame_steps(frame, shape, mask.grid)) is None:
            return None
        planes.append(mask.values[indices(steps, *np.ogrid[: shape[0], : shape[1]])])
    return np.stack(planes)


def _complete(header: Any, mask: Mask, frame_of_reference: str) -> None:
    header.decode()  # from its own character set
    for keyword in _MAY_BE_EMPTY:
        setattr(header, keyword, str(header.get(keyword) or "") or None)
    for keyword in ("StudyDate", "StudyTime", "PatientBirthDate"):  # as before 1993
        setattr(
            header,
            keyword,
            re.sub(":" if "Time" in keyword else r"\.", "", header.get(keyword) or "") or None,
        )
    header.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or frame_of_reference
    if not mask.grid.affine:
        del header.FrameOfReferenceUID
    elif "SharedFunctionalGroupsSequence" not in header and not header.get("SliceThickness"):
        header.SliceThickness = f"{np.linalg.norm(mask.grid.matrix[:3, 0]) or 1:.6g}"
