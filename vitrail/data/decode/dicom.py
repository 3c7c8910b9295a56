"""DICOM: one frame, many frames, or the files of a series."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.frames import Frame, frame_count, frames_of, numbers
from vitrail.data.decode.geometry import flat, in_standard_view, spacing_of
from vitrail.data.decode.greys import displayed, padding, rescaled
from vitrail.data.decode.headers import anonymous_fields, field, parse, text
from vitrail.data.decode.limits import Unreadable, check_bytes, check_extent
from vitrail.data.decode.reading import Levels, Reading, extremes, grey_if_colourless
from vitrail.data.decode.sources import is_dicom
from vitrail.data.decode.stacking import affine_of, check_one_series, stack
from vitrail.data.decode.syntaxes import PIXEL_FIELDS, frame_shape, stored_values

_SLICE_VECTOR = 0x00540080
_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"


def read_dicom(files: Sequence[bytes]) -> Reading:
    headers = image_headers(files)
    if len(headers) > 1:
        check_one_series(headers)
    rows, columns, channels = frame_shape(headers[0])
    colours = text(headers[0], "PhotometricInterpretation")
    counts = [frame_count(header) for header in headers]
    channels, depth = 3 if colours == "PALETTE COLOR" else channels, headers[0].BitsAllocated
    for count in (min(counts), sum(counts)):
        check_extent(count, rows, columns, channels, -(-depth // 8))
    per_file = [frames_of(header) for header in headers]
    frames = [frame for own in per_file for frame in own]
    order, step = stack(frames, one_file=len(headers) == 1)
    first = frames[order[0]]
    header = headers[np.repeat(range(len(headers)), counts)[order[0]]]

    if colours.startswith("MONOCHROME"):
        values, levels = _grey(headers, per_file, order, is_stack=step is not None)
    else:
        values, levels = _colour(headers, order)

    spacing = [_slice_spacing(header, first, step), *(first.spacing or (None, None))]
    affine = affine_of(first, step)
    if len(frames) == 1:
        values, spacing = values[0], spacing[1:]
    elif step is None:
        affine = None
    elif affine is not None:
        values, affine, lengths = in_standard_view(values, affine)
        spacing = lengths.tolist()
    kept = anonymous_fields(header, headers)
    return Reading(
        values,
        levels,
        first.hounsfield,
        spacing_of(spacing),
        None if affine is None else flat(affine),
        kept.pop("Modality", ""),
        any(text(header, "SyntheticData") == "YES" for header in headers),
        kept,
    )


def image_headers(files: Sequence[bytes]) -> list[Any]:
    headers, size = [], 0
    for content in filter(is_dicom, files):
        header = parse(io.BytesIO(content))
        if text(header, "SOPClassUID") == _WHOLE_SLIDE:  # its tiles would pass for a cine loop
            raise Unreadable("a DICOM slide, which is not supported. Convert it to OME-TIFF")
        if pixels := next(filter(None, (field(header, name) for name in PIXEL_FIELDS)), None):
            headers.append(header)
            check_bytes(size := size + len(pixels))  # deflated files may each be within the limit
        elif _should_have_pixels(header):
            raise Unreadable("a DICOM image that is truncated, or whose pixel data was removed")
    if not headers:
        raise Unreadable(
            "a DICOM file with no pixel data, such as a report or a plan"
            if len(files) == 1
            else "a folder with no DICOM image in it. Only a DICOM series is read as a folder"
        )
    return headers


def _should_have_pixels(header: Any) -> bool:
    """Passing over such a file would lose an end slice with no gap to show for it."""
    kinds = field(header, "SOPClassUID"), field(header.file_meta, "MediaStorageSOPClassUID")
    is_image = any("Image Storage" in kind.name for kind in kinds if kind)
    return bool(is_image or field(header, "Rows") or not kinds[0])


def _stacked(planes: Sequence[NDArray[Any]], order: Sequence[int]) -> NDArray[Any]:
    return np.stack([planes[index] for index in order])


def _grey(
    headers: Sequence[Any], per_file: Sequence[list[Frame]], order: list[int], is_stack: bool
) -> tuple[NDArray[Any], Levels | None]:
    frames = [frame for own in per_file for frame in own]
    planes, masks = [], []
    for header, own in zip(headers, per_file, strict=True):
        for stored, frame in zip(stored_values(header), own, strict=True):
            planes.append(rescaled(stored, frame, header))
            masks.append(None if frame.hounsfield else padding(stored, header))
    values = _stacked(planes, order)
    del planes
    if values.dtype.kind == "f":
        extremes(values)  # refuses NaN, which a window would hide
    if frames[0].hounsfield:
        return values, None
    padded = None
    if any(mask is not None for mask in masks):
        nowhere = np.zeros(values.shape[1:], bool)
        padded = _stacked([nowhere if mask is None else mask for mask in masks], order)
    as_stored = not is_stack and field(headers[0], "BitsStored") == 8
    return displayed(values, padded, frames, headers[0], as_stored)


def _colour(headers: Sequence[Any], order: list[int]) -> tuple[NDArray[Any], Levels | None]:
    from pydicom.pixels import apply_color_lut

    palette = text(headers[0], "PhotometricInterpretation") == "PALETTE COLOR"
    planes: list[NDArray[Any]] = []
    for header in headers:
        stored = stored_values(header)
        planes.extend(apply_color_lut(stored[..., 0], header)[..., :3] if palette else stored)
    values = grey_if_colourless(_stacked(planes, order))
    if palette:  # tables of 8 bits are often stored in 16
        return values.astype(np.uint8) if values.max() < 256 else values, None
    white = 2 ** headers[0].BitsStored - 1
    return values, None if values.dtype == np.uint8 and white == 255 else (0, white)


def _slice_spacing(header: Any, first: Frame, step: NDArray[Any] | None) -> float | None:
    """At right angles to the slices. SliceThickness is no spacing: slices may overlap."""
    if step is not None and first.orientation:
        normal = np.cross(first.orientation[:3], first.orientation[3:])
        return float(step @ normal / np.linalg.norm(normal))
    if field(header, "FrameIncrementPointer") == _SLICE_VECTOR:  # a SPECT reconstruction
        stated = numbers(header, "SpacingBetweenSlices", 1)
        return abs(stated[0]) if stated else None
    return None
