"""The one way from a source file to pixels, for training, evaluation and prediction alike."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from vitrail.data.decode.headers import dicom_keyword, read_header
from vitrail.data.decode.limits import Unreadable
from vitrail.data.decode.sources import is_dicom, is_image, is_series, read_source, source_files
from vitrail.data.image import DecodeRecipe, Image, resize

__all__ = [
    "Unreadable",
    "decode",
    "dicom_keyword",
    "is_image",
    "is_series",
    "read_header",
    "read_source",
    "source_files",
]

MAX_PIXELS = 80_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dcm", ".dicom")


def decode(contents: bytes | Sequence[bytes], recipe: DecodeRecipe | None) -> Image:
    content = contents if isinstance(contents, bytes) else contents[0]
    try:
        image = _decode_dicom(content) if is_dicom(content) else _decode_picture(content)
    except Unreadable:
        raise
    except PIL.UnidentifiedImageError as error:
        raise Unreadable("not a PNG, JPEG, TIFF or DICOM file") from error
    except Exception as error:  # on a damaged file, decoders raise nearly anything
        raise Unreadable(f"damaged or unsupported ({' '.join(str(error).split())})") from error
    return _capped(image, recipe.max_side) if recipe else image


def _check_extent(rows: int, columns: int, frames: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise Unreadable(f"{rows} by {columns} pixels, over the limit of {MAX_PIXELS:,}")
    if frames > 1:
        raise Unreadable(f"has {frames} frames, and one image per file is expected")


def _image(pixels: NDArray[Any], **details: Any) -> Image:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == 3 and all(np.array_equal(pixels[..., 0], pixels[..., c]) for c in (1, 2)):
        pixels = pixels[..., :1]
    details.setdefault("units", "display")
    return Image(np.ascontiguousarray(pixels), native_shape=pixels.shape[:2], **details)


def _stretched(values: NDArray[Any], low: float, high: float) -> NDArray[np.uint16]:
    if not np.isfinite(values).all():
        raise Unreadable("has pixels that are not finite numbers")
    unit = (values.astype(np.float32) - float(low)) / (float(high) - float(low) or 1)
    stretched: NDArray[np.uint16] = np.rint(unit.clip(0, 1) * 65535).astype(np.uint16)
    return stretched


def _decode_picture(content: bytes) -> Image:
    picture: Any = PIL.Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "TIFF"))
    # A camera's MPO is a JPEG with previews appended.
    frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
    _check_extent(picture.height, picture.width, frames)
    white_is_zero = getattr(picture, "tag_v2", {}).get(262) == 0  # Pillow heeds it at 8 bits only
    wide = ";16" in str(picture.tile)
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        # These files do not say how many of their bits are in use.
        values = np.asarray(picture)
        shown = _stretched(values, values.min(), values.max())
        return _image(np.invert(shown) if white_is_zero else shown)
    if picture.has_transparency_data:
        black = PIL.Image.new("RGBA", picture.size, "black")
        picture = PIL.Image.alpha_composite(black, picture.convert("RGBA"))
    values = np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGB"))
    if wide and values.max() < 64:  # Pillow keeps only the high byte of 16-bit colour
        raise Unreadable("16-bit colour that uses only its low bits; export it as 8-bit or grey")
    return _image(values)


def _decode_dicom(content: bytes) -> Image:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

    header = pydicom.dcmread(io.BytesIO(content))
    if not any(f"{prefix}PixelData" in header for prefix in ("", "Float", "DoubleFloat")):
        raise Unreadable("a DICOM file without pixel data, such as a report or a plan")
    _check_extent(header.Rows, header.Columns, int(header.get("NumberOfFrames") or 1))
    values, colours = pixel_array(header), header.PhotometricInterpretation
    if values.ndim > (2 if header.SamplesPerPixel == 1 else 3):
        _check_extent(header.Rows, header.Columns, len(values))
    spacing = header.get("PixelSpacing") or header.get("ImagerPixelSpacing")
    details = {
        "spacing_mm": tuple(map(float, spacing)) if np.size(spacing) == 2 else None,
        "modality": str(header.get("Modality") or ""),
        "synthetic": header.get("SyntheticData") == "YES",
    }
    if colours == "PALETTE COLOR":
        values = apply_color_lut(values, header)[..., :3]
        return _image(_stretched(values, 0, 255 if values.max() < 256 else 65535), **details)
    if values.ndim == 3:
        if values.dtype != np.uint8:
            values = _stretched(values, 0, 2**header.BitsStored - 1)
        return _image(values, **details)
    values = apply_modality_lut(values, header)
    if details["modality"] == "CT" and colours == "MONOCHROME2" and "RescaleIntercept" in header:
        hounsfield = np.rint(values).clip(-32768, 32767).astype(np.int16)
        return _image(hounsfield, units="hounsfield", **details)
    shown = _displayed(values, header)
    return _image(np.invert(shown) if colours == "MONOCHROME1" else shown, **details)


def _displayed(values: NDArray[Any], header: Any) -> NDArray[Any]:
    """Apply the file's own VOI table or window. Without one, stretch the values that occur."""
    from pydicom.pixels import apply_voi_lut

    if header.get("VOILUTSequence"):
        shown = apply_voi_lut(np.rint(values).astype(np.int64), header)
        table = header.VOILUTSequence[0]
        return _stretched(shown, 0, 2 ** table.LUTDescriptor[2] - 1)
    if (
        header.get("WindowWidth")
        and header.get("WindowCenter") is not None
        and "BitsStored" in header
    ):
        # pydicom's output range depends on the header. Two extreme inputs reveal it.
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(np.array([-1e12, 1e12]), header)
            return _stretched(apply_voi_lut(values, header), black, white)
    if values.dtype == np.uint8 and header.BitsStored == 8:
        return values
    return _stretched(values, values.min(), values.max())


def _capped(image: Image, max_side: int) -> Image:
    before = np.array(image.pixels.shape[:2])
    if before.max() <= max_side:
        return image
    after = np.maximum(1, np.rint(before * max_side / before.max())).astype(int)
    spacing = image.spacing_mm and tuple((np.array(image.spacing_mm) * before / after).tolist())
    return replace(image, pixels=resize(image.pixels, *after.tolist()), spacing_mm=spacing)
