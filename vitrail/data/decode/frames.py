"""What a DICOM header says of each frame: its place, its rescale and its window."""

import math
from typing import Any, NamedTuple

import numpy as np

from vitrail.data.decode.headers import field, text
from vitrail.data.decode.limits import Unreadable

Numbers = tuple[float, ...]
_OTHER_CT_UNITS = {"OD", "MGML", "Z_EFF", "ED", "EDW", "PCT"}  # PS3.3 C.11.1.1.2


class Window(NamedTuple):
    low: float
    high: float
    sigmoid: bool


class Frame(NamedTuple):
    position: Numbers | None  # of the first pixel
    orientation: Numbers | None  # the direction of a row, then of a column
    spacing: Numbers | None  # between rows, then between columns
    slope: float
    intercept: float
    hounsfield: bool
    window: Window | None
    voi_table: Any


def frame_count(header: Any) -> int:
    return int(field(header, "NumberOfFrames") or 1)


def frames_of(header: Any) -> list[Frame]:
    count = frame_count(header)
    shared = list(field(header, "SharedFunctionalGroupsSequence") or [])[:1]
    if groups := field(header, "PerFrameFunctionalGroupsSequence"):
        described = [_frame(header, [own, *shared]) for own in groups]
        if len(described) == count:
            return described
        # One frame cut from a stack: which one is unknown, so only its position may be in doubt.
        unplaced = [frame._replace(position=None) for frame in described]
        if count == 1 and all(frame == unplaced[0] for frame in unplaced):
            return unplaced[:1]
        raise Unreadable(f"its header describes {len(groups):,} frames, but it counts {count:,}")
    frame = _frame(header, shared)
    offsets = numbers(header, "GridFrameOffsetVector", count)  # how a dose grid places its frames
    if offsets and frame.position and frame.orientation:
        normal = np.cross(frame.orientation[:3], frame.orientation[3:])
        positions = frame.position + np.outer(np.subtract(offsets, offsets[0]), normal)
        return [frame._replace(position=tuple(position)) for position in positions.tolist()]
    return [frame] * count


def numbers(header: Any, keyword: str, count: int | None = None) -> Numbers | None:
    """None unless the field holds finite numbers, and `count` of them."""
    try:
        found = tuple(map(float, text(header, keyword).split("\\")))
    except ValueError:
        return None
    return found if count in (None, len(found)) and all(map(math.isfinite, found)) else None


def _frame(header: Any, groups: list[Any]) -> Frame:
    def source(macro: str) -> Any:
        """A frame's own group comes before the shared one, and that before the top level."""
        return next((items[0] for group in groups if (items := field(group, macro))), header)

    rescale, voi = source("PixelValueTransformationSequence"), source("FrameVOILUTSequence")
    slope, intercept = (text(rescale, f"Rescale{name}") for name in ("Slope", "Intercept"))
    line = float(slope or 1), float(intercept or 0)
    if line[0] == 0 or not math.isfinite(sum(line)):
        raise Unreadable("its RescaleSlope is 0, or its rescale is not a number")
    unit = text(rescale, "RescaleType")
    # Some scanners write US, for unspecified, beside an intercept that can only be Hounsfield's.
    other_unit = unit in _OTHER_CT_UNITS or (unit == "US" and line[1] > -1000)
    is_ct = text(header, "Modality") == "CT" and bool(intercept) and not other_unit
    spacings = (
        numbers(source("PixelMeasuresSequence"), "PixelSpacing", 2),
        numbers(header, "ImagerPixelSpacing", 2),
    )
    return Frame(
        numbers(source("PlanePositionSequence"), "ImagePositionPatient", 3),
        _orientation(source("PlaneOrientationSequence")),
        next((spacing for spacing in spacings if spacing and min(spacing) > 0), None),
        *line,
        is_ct and text(header, "PhotometricInterpretation") == "MONOCHROME2",
        _window(voi),
        (field(voi, "VOILUTSequence") or [None])[0],
    )


def _orientation(source: Any) -> Numbers | None:
    cosines = numbers(source, "ImageOrientationPatient", 6)
    if not cosines:
        return None
    row, column = cosines[:3], cosines[3:]
    skew = sum(a * b for a, b in zip(row, column, strict=True))
    faults = (math.hypot(*row) - 1, math.hypot(*column) - 1, skew)
    return cosines if max(map(abs, faults)) < 0.02 else None


def _window(source: Any) -> Window | None:
    """The first window, by PS3.3 C.11.2.1.2 and C.11.2.1.3."""
    centres, widths = numbers(source, "WindowCenter"), numbers(source, "WindowWidth")
    if not centres or not widths or widths[0] <= 0:
        return None
    centre, width, function = centres[0], widths[0], text(source, "VOILUTFunction")
    if function not in ("LINEAR_EXACT", "SIGMOID") and width >= 1:
        if width == 1:  # by the standard a threshold, but files use it as a placeholder
            return None
        centre, width = centre - 0.5, width - 1
    return Window(centre - width / 2, centre + width / 2, function == "SIGMOID")
