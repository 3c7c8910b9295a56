"""From what a model made to files, each in the format and the place of its input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode import read
from vitrail.data.decode.nifti import SIGNATURES as NIFTI
from vitrail.data.decode.sources import is_dicom
from vitrail.data.encode.dicom_seg import write_segments
from vitrail.data.encode.nifti import write_nifti
from vitrail.data.encode.png import write_png
from vitrail.imaging.masks import Mask
from vitrail.imaging.products import SUFFIXES, Picture, Product

ENDINGS = [own + extension for own in SUFFIXES for extension in (".png", ".nii.gz", ".dcm")]


def encode(
    products: Sequence[Product],
    sources: Sequence[Sequence[bytes]],
    model: str,
    as_nifti: bool = False,
) -> dict[str, bytes]:
    """By the end of each file's name. `sources` has each input's files, and `model` is its hash."""
    files = {}
    for product in products:
        content, source = product.content, sources[product.like]
        from_dicom = any(map(is_dicom, source))
        is_picture = len(content.grid.shape) == 2 and not (
            as_nifti or from_dicom or source[0].startswith(NIFTI)
        )
        wants_dicom = from_dicom and not as_nifti
        if (
            wants_dicom
            and isinstance(content, Mask)
            and (segments := write_segments(content, source, model))
        ):
            extension, data = ".dcm", segments
        elif isinstance(content, Mask):
            values = _coded(content, colour=is_picture)
            extension, data = (
                (".png", write_png(values))
                if is_picture
                else (".nii.gz", write_nifti(values, content.grid, source[0]))
            )
        elif is_picture and content.units == "display":
            extension, data = (
                ".png",
                write_png(_whole_numbers(content, sources), content.synthesised),
            )
        else:
            values, is_field = _in_own_numbers(content, sources), content.units == "displacement"
            extension, data = (
                ".nii.gz",
                write_nifti(values, content.grid, source[0], is_field, content.synthesised),
            )
        files[product.suffix + extension] = data
    return files


def _coded(mask: Mask, colour: bool) -> NDArray[Any]:
    """With the numbers or colours that the training masks had."""
    codes = np.array([0, *(mask.codes.get(name, n) for n, name in enumerate(mask.names, start=1))])
    if codes.min() < 0 and colour:
        packed = np.where(codes < 0, -codes, codes * 0x010101)
        return np.asarray((packed[:, None] >> [16, 8, 0]).astype(np.uint8)[mask.values])
    if codes.min() < 0:
        return mask.values[..., None]
    return np.asarray(codes.astype(np.min_scalar_type(codes.max()))[mask.values][..., None])


def _in_own_numbers(picture: Picture, sources: Sequence[Sequence[bytes]]) -> NDArray[np.float32]:
    if picture.units != "display" or picture.scale_of is None:
        return picture.values.astype(np.float32)
    reading = read(sources[picture.scale_of])
    black, white = reading.levels or (0, np.iinfo(reading.values.dtype).max)
    return np.asarray(black + picture.values * (white - black), np.float32)


def _whole_numbers(picture: Picture, sources: Sequence[Sequence[bytes]]) -> NDArray[Any]:
    """In 8 bits if the input was, and else in 16."""
    is_deep = read(sources[picture.scale_of or 0]).values.dtype != np.uint8
    most = 65535 if is_deep else 255
    values = (
        picture.values * most if picture.scale_of is None else _in_own_numbers(picture, sources)
    )
    if values.max() > most or values.min() < 0 or (is_deep and np.ptp(values) < 255):
        values = picture.values * most  # its own numbers do not fit a PNG
    return np.rint(values).clip(0, most).astype(np.uint16 if is_deep else np.uint8)
