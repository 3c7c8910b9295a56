"""Masks as people save them: pictures, NIfTI and DICOM SEG."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.annotations.subject import Misaligned, Subject
from vitrail.data.decode import Unreadable, header_of, nifti, read
from vitrail.data.decode.frames import frame_count, frames_of
from vitrail.data.decode.headers import field, parse, text
from vitrail.data.decode.limits import check_extent, refusing
from vitrail.data.decode.placing import frame_steps, indices
from vitrail.imaging.grid import Grid
from vitrail.imaging.masks import Mask, counts_of
from vitrail.kinds.dense import new_names

_MOST_LABELS = 255
_NOISE = 32  # grey levels from black and white, that compression may leave on a plain area


def masks_in(contents: Sequence[bytes]) -> Callable[[Subject], Mask]:
    if header_of(contents, ["Modality"]).get("Modality") == "SEG":
        return partial(_from_segments, contents[0])
    reading = read(contents)
    own = Grid(reading.values.shape[:-1], reading.spacing_mm, reading.affine)
    is_picture = not contents[0].startswith(nifti.SIGNATURES)
    values, codes = _labels(reading.values, is_picture and len(own.shape) == 2)
    layout = None if is_picture else nifti.layout_of(contents[0])[0]

    def on(image: Subject) -> Mask:
        if difference := image.grid.difference(own):
            raise Misaligned(difference)
        if not own.affine:
            image.require_rows_and_columns()
        elif (
            not image.grid.affine
            and layout is not None
            and not np.allclose(layout[:, 1:3], own.matrix[:, 1:3])
        ):
            raise Misaligned("its header turns or mirrors it, and the image has no position")
        return Mask(values, tuple(codes), image.grid, codes)

    return on


def _labels(pixels: NDArray[Any], may_be_soft: bool) -> tuple[Any, dict[str, int]]:
    """Each number is a class, and so is each colour."""
    in_colour = pixels.shape[-1] == 3
    values: Any = pixels.astype(np.int32) @ [1 << 16, 1 << 8, 1] if in_colour else pixels[..., 0]
    slices = values.reshape(-1, *values.shape[-2:])
    found = (
        np.flatnonzero(counts_of(values))
        if values.dtype == np.uint8
        else np.unique(np.concatenate([np.unique(own)[:4096] for own in slices]))
    )
    if found[0] < 0 or (found != np.rint(found)).any():
        raise Unreadable(
            "a mask whose values are not whole numbers from 0. Resample it by nearest neighbour"
        )
    if may_be_soft and len(found) > 4 and (values.dtype == np.uint8 or in_colour):
        values, found = _hardened(pixels, values, found)
    if len(found := found[found > 0]) > _MOST_LABELS:
        raise Unreadable(f"has over {_MOST_LABELS} values, the most for a mask. Is it an image?")
    codes = dict(_colour(n) if in_colour else (str(n), n) for n in map(int, found))
    if values.dtype == np.uint8:
        return np.searchsorted(found, range(256), "right").astype(np.uint8)[values], codes
    numbered = [np.searchsorted(found, own, "right").astype(np.uint8) for own in slices]
    return np.reshape(numbered, values.shape), codes


def _colour(packed: int) -> tuple[str, int]:
    """A grey goes by its number, as it does in a file that happens to have no other colour."""
    grey, rest = divmod(packed, 0x010101)
    return (f"#{packed:06x}", -packed) if rest else (str(grey), grey)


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


def _from_segments(content: bytes, image: Subject) -> Mask:
    from pydicom.pixels import iter_pixels

    grid = image.grid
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
        # Segments that data.label_map joins or passes over may overlap.
        renamed = new_names(names, image.rules)
        first = {renamed[name]: n for n, name in [*enumerate(names, start=1)][::-1]} | {"": 0}
        numbering[list(segments)] = [first[renamed[name]] for name in segments.values()]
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
            at: Any = np.nonzero(plane := numbering[plane])
            labels = plane[at]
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
                    "its segments overlap, and a pixel can have one class. Map one to null in "
                    "data.label_map, or remove the overlap"
                )
            values[at] = labels
    return Mask(values, names, grid)
