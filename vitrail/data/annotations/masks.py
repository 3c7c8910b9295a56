"""Masks as people save them: pictures, NIfTI and DICOM SEG."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode import Unreadable, header_of, nifti, read
from vitrail.data.decode.frames import frame_count, frames_of
from vitrail.data.decode.headers import field, parse, text
from vitrail.data.decode.limits import check_extent, refusing
from vitrail.data.decode.placing import frame_steps, indices
from vitrail.imaging.grid import Grid
from vitrail.imaging.masks import Mask

_MOST_LABELS = 255
_NOISE = 32  # grey levels from black and white, that compression may leave on a plain area


class Misaligned(Unreadable):
    """A label file was drawn on another grid than its image's."""


def masks_in(contents: Sequence[bytes]) -> Callable[[str, Grid], Mask]:
    if header_of(contents, ["Modality"]).get("Modality") == "SEG":
        return lambda _, grid: _from_segments(contents[0], grid)
    reading = read(contents)
    own = Grid(reading.values.shape[:-1], reading.spacing_mm, reading.affine)
    is_picture = not contents[0].startswith(nifti.SIGNATURES)
    values, names, codes = _labels(reading.values, is_picture and len(own.shape) == 2)

    def on(_: str, grid: Grid) -> Mask:
        if difference := grid.difference(own):
            raise Misaligned(difference)
        return Mask(values, names, grid, codes)

    return on


def _labels(pixels: NDArray[Any], may_be_soft: bool) -> tuple[Any, tuple[str, ...], dict[str, int]]:
    """Each number is a class, and so is each colour."""
    in_colour = pixels.shape[-1] == 3
    values: Any = pixels.astype(np.int32) @ [1 << 16, 1 << 8, 1] if in_colour else pixels[..., 0]
    found = (
        np.flatnonzero(np.bincount(values.ravel()))
        if values.dtype == np.uint8
        else np.unique(values)
    )
    if found[0] < 0 or (found != np.rint(found)).any():
        raise Unreadable(
            "a mask whose values are not whole numbers from 0. Resample it by nearest neighbour"
        )
    if may_be_soft and len(found) > 4 and (values.dtype == np.uint8 or in_colour):
        values, found = _hardened(pixels, values, found)
    if len(found := found[found > 0]) > _MOST_LABELS:
        raise Unreadable(
            f"has {len(found):,} values, and a mask at most {_MOST_LABELS}. Is it an image?"
        )
    codes = {f"#{n:06x}" if in_colour else str(n): n for n in map(int, found)}
    if values.dtype == np.uint8:
        return (
            np.searchsorted(found, range(256), "right").astype(np.uint8)[values],
            tuple(codes),
            codes,
        )
    return np.searchsorted(found, values, "right").astype(np.uint8), tuple(codes), codes


def _hardened(pixels: NDArray[Any], values: NDArray[Any], found: NDArray[Any]) -> tuple[Any, Any]:
    """Resizing and JPEG blur a mask's edges. Such values lie in no plain area of their own."""
    kernel, numbers = np.ones((3, 3), np.uint8), values.astype(np.float32)
    plain = np.unique(values[cv2.erode(numbers, kernel) == cv2.dilate(numbers, kernel)])
    if found[-1] < 128 or len(found) - len(plain) <= max(2, len(plain) / 2):
        return values, found
    grey = pixels[..., 0]
    areas = cv2.erode(
        np.asarray((grey > _NOISE) & (grey < 255 - _NOISE), np.uint8), np.ones((9, 9), np.uint8)
    )
    if pixels.shape[-1] == 3 or areas.mean() > 0.002:
        raise Unreadable(
            "a blurred mask of several classes, or no mask. Save it as PNG, resized by nearest "
            "neighbour"
        )
    hard = 255 * (values >= 128).astype(np.uint8)
    return hard, np.unique(hard)


def _from_segments(content: bytes, grid: Grid) -> Mask:
    from pydicom.pixels import iter_pixels

    with refusing("DICOM SEG"):
        header = parse(io.BytesIO(content))
        shape = header.Rows, header.Columns
        check_extent(frame_count(header), *shape, 1, 1)
        segments = {
            own.SegmentNumber: text(own, "SegmentLabel") or str(own.SegmentNumber)
            for own in header.SegmentSequence
        }
        segments.pop(0, None)  # a label map's background
        names, values = tuple(dict.fromkeys(segments.values())), np.zeros(grid.shape, np.uint8)
        if len(names) > _MOST_LABELS:
            raise Unreadable(f"has {len(names):,} segments, over the limit of {_MOST_LABELS}")
        numbering = np.zeros(max(segments) + 1, np.uint8)
        numbering[list(segments)] = [names.index(name) + 1 for name in segments.values()]
        shared = field(header, "SharedFunctionalGroupsSequence") or []
        described = zip(header.PerFrameFunctionalGroupsSequence, frames_of(header), strict=True)
        for plane, (group, frame) in zip(iter_pixels(header), described, strict=True):
            if header.SegmentationType != "LABELMAP":
                which = next(
                    filter(
                        None, (field(g, "SegmentIdentificationSequence") for g in (group, *shared))
                    )
                )
                plane = which[0].ReferencedSegmentNumber * (
                    2 * plane.astype(int) > (field(header, "MaximumFractionalValue") or 1)
                )
            at: Any = np.nonzero(plane)
            labels = numbering[plane[at]]
            if grid.affine and frame.position:
                if (steps := frame_steps(frame, shape, grid)) is None:
                    raise Misaligned("its frames lie between the image's pixels, or at an angle")
                at = indices(steps, *at)
                if any(
                    ((own < 0) | (own >= side)).any()
                    for own, side in zip(at, grid.shape, strict=True)
                ):
                    raise Misaligned("a segment lies outside the image")
            elif difference := grid.difference(Grid(shape)):
                raise Misaligned(difference)
            if ((values[at] != 0) & (values[at] != labels)).any():
                raise Unreadable(
                    "its segments overlap, and a pixel can have one class. Remove the overlap"
                )
            values[at] = labels
    return Mask(values, names, grid)
