"""Put DICOM frames in order of position, or say why they are not one volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vitrail.data.decode.frames import Frame, Numbers
from vitrail.data.decode.geometry import Matrix
from vitrail.data.decode.headers import text
from vitrail.data.decode.limits import Unreadable

_SAME_PLACE_MM = 1e-3
_PIXEL_FORMAT = ("SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated")


def check_one_series(headers: Sequence[Any]) -> None:
    def kinds(*keywords: str) -> int:
        return len({tuple(text(header, keyword) for keyword in keywords) for header in headers})

    if kinds("PatientID") > 1:
        raise Unreadable("its files belong to different patients. Give each series its own folder")
    if len({"LOCALIZER" in text(header, "ImageType") for header in headers}) > 1:
        raise Unreadable("mixes a localiser with the slices of a series. Move the localiser out")
    if (count := kinds("SeriesInstanceUID")) > 1:
        raise Unreadable(f"mixes {count:,} series. Give each series its own folder")
    if kinds("Rows", "Columns") > 1:
        raise _differing("size")
    if kinds(*_PIXEL_FORMAT) > 1:
        raise _differing("pixel format")


def _differing(what: str) -> Unreadable:
    return Unreadable(
        f"its slices differ in {what}. Leave out any localiser or screenshot, and keep one stack"
    )


def _agree(values: Sequence[Numbers | None]) -> bool:
    known = {value for value in values if value}
    return not known or (None not in values and np.ptp(list(known), axis=0).max() <= 1e-3)


def stack(frames: Sequence[Frame], one_file: bool) -> tuple[list[int], Matrix | None]:
    """The order of the frames, and the step in mm from each to the next if they are slices."""
    as_stored = list(range(len(frames)))
    if len(frames) == 1:
        return as_stored, None
    if not _agree([frame.orientation for frame in frames]):
        raise _differing("orientation")
    if not _agree([frame.spacing for frame in frames]):
        raise _differing("pixel spacing")
    if len({frame.hounsfield for frame in frames}) > 1:
        raise _differing("their units")
    if one_file and _agree([frame.position for frame in frames]):
        return as_stored, None  # a cine loop, or frames that are not placed at all
    cosines = frames[0].orientation
    if not cosines or not all(frame.position for frame in frames):
        raise Unreadable(
            "its images lack a position or an orientation, so they cannot be stacked. "
            "If they are separate pictures, name each file"
        )
    positions = np.array([frame.position for frame in frames])
    depths = positions @ np.cross(cosines[:3], cosines[3:])
    order = np.argsort(depths)
    positions, gaps = positions[order], np.diff(depths[order])
    if repeats := np.count_nonzero(gaps < _SAME_PLACE_MM):
        raise Unreadable(
            f"slice positions repeat ({repeats:,} of {len(frames):,}), as with copied files or "
            "several echoes or times. Keep one image for each position"
        )
    step = (positions[-1] - positions[0]) / len(gaps)
    # Some scanners round positions to 0.1 mm. One missing slice moves another by a third of a step.
    tolerance = min(gaps.mean() / 4, max(0.1, gaps.mean() / 20))
    if np.abs(np.cumsum(gaps - gaps.mean())).max() > tolerance:
        raise Unreadable(
            f"has a gap or uneven spacing: its slices are {gaps.min():.4g} to {gaps.max():.4g} mm "
            "apart. Export the missing slices, or keep one evenly spaced run"
        )
    if np.abs(positions - positions[0] - np.outer(as_stored, step)).max() > 2 * tolerance:
        raise Unreadable("its slices are shifted sideways against each other. Keep one stack")
    return order.tolist(), step


def affine_of(first: Frame, step: Matrix | None) -> Matrix | None:
    """A tilted gantry shows as a shear. With no step, the column for slices is zero."""
    if not (first.position and first.orientation and first.spacing):
        return None
    affine = np.diag([0.0, 0, 0, 1])
    affine[:3, 0] = 0 if step is None else step
    cosines = np.array([first.orientation[3:], first.orientation[:3]]).T
    affine[:3, 1:3] = cosines / np.linalg.norm(cosines, axis=0) * first.spacing  # often rounded
    affine[:3, 3] = first.position
    return affine
