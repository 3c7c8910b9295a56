"""The one way from a source to pixels, for training, evaluation and prediction alike."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from vitrail.data.decode import dicom, kspace, nifti, pictures, slides, tiff
from vitrail.data.decode.capping import capped
from vitrail.data.decode.headers import dicom_keyword, header_of, read_header
from vitrail.data.decode.limits import NeedsTiles, Unreadable, check_bytes, refusing
from vitrail.data.decode.reading import Reading
from vitrail.data.decode.sources import is_dicom, is_image, is_series, read_source, source_files
from vitrail.data.decode.tiling import tiled, whole
from vitrail.imaging.image import DecodeRecipe, Image

__all__ = [
    "NeedsTiles",
    "Reading",
    "Unreadable",
    "decode",
    "dicom_keyword",
    "header_of",
    "is_image",
    "is_series",
    "load_decoders",
    "looks_like_image",
    "read",
    "read_header",
    "read_source",
    "source_files",
]

_FORMATS = (
    ("JPEG", pictures.JPEG, pictures.read_jpeg),
    ("PNG", pictures.PNG, pictures.read_png),
    ("BMP", pictures.BMP, pictures.read_bmp),
    ("TIFF", tiff.SIGNATURES, tiff.read_tiff),
    ("NIfTI", nifti.SIGNATURES, nifti.read_nifti),
    ("HDF5", kspace.HDF5, kspace.read_kspace),
)


def looks_like_image(content: bytes) -> bool:
    """From its first bytes. Of what is compressed, only NIfTI does."""
    if content.startswith(b"\x1f\x8b"):
        with suppress(zlib.error):
            content = zlib.decompressobj(31).decompress(content[:4096], 8)
    return is_dicom(content) or any(content.startswith(marks) for _, marks, _ in _FORMATS)


def load_decoders() -> None:
    """Before threads decode: two that import one library at once can leave it broken for good."""
    for name in (
        "pydicom.pixels",
        "imagecodecs",
        "nibabel",
        "h5py",
        "tifffile",
        "cv2",
        "PIL.BmpImagePlugin",
    ):
        import_module(name)


def decode(contents: bytes | Sequence[bytes], recipe: DecodeRecipe | None) -> Image:
    """The image in a file, or in the files of a series folder. With no recipe, at full size."""
    if recipe and recipe.tiles:
        return _tiles([contents] if isinstance(contents, bytes) else contents, recipe)
    image = read(contents).to_image()
    return capped(image, recipe.max_side) if recipe else image


def _tiles(files: Sequence[bytes], recipe: DecodeRecipe) -> Image:
    check_bytes(sum(map(len, files)))
    if len(files) != 1 or is_dicom(files[0]) or files[0].startswith(nifti.SIGNATURES):
        raise Unreadable(
            "data.tiles takes one TIFF, SVS, PNG, JPEG or BMP file, and no DICOM, NIfTI or folder. "
            "Convert a DICOM slide to OME-TIFF"
        )
    if files[0].startswith(tiff.SIGNATURES):
        with refusing("TIFF"), slides.opened(files[0]) as slide:
            return tiled(slide, recipe)
    return tiled(whole(read(files)), recipe)


def read(contents: bytes | Sequence[bytes]) -> Reading:
    """The first half of `decode`: full size, and not yet stretched to fit a storage type."""
    files = [contents] if isinstance(contents, bytes) else contents
    check_bytes(sum(map(len, files)))
    # DICOM is tried first, because its preamble may be a TIFF header.
    if len(files) != 1 or is_dicom(files[0]):
        with refusing("DICOM"):
            return dicom.read_dicom(files)
    for format, signatures, reader in _FORMATS:
        if files[0].startswith(signatures):
            with refusing(format):
                return reader(files[0])
    raise Unreadable(
        "not a PNG, JPEG, TIFF, BMP, NIfTI or DICOM image" if files[0] else "an empty file"
    )
