"""PNG, JPEG and BMP, and what they share with TIFF: alpha, inks and rotation."""

import io
import logging
import struct
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.limits import Unreadable, check_extent
from vitrail.data.decode.reading import Reading, extremes, grey_if_colourless
from vitrail.data.decode.streams import jpeg_stream
from vitrail.imaging.products import SYNTHESISED

JPEG, PNG, BMP = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"BM"
SYNTHESISED_CHUNK = b"tEXtComment\0" + SYNTHESISED.encode()
ORIENTATION_TAG = 0x0112
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type

# Otherwise libpng remarks on every imperfect colour profile.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def read_jpeg(content: bytes) -> Reading:
    import imagecodecs

    stream = jpeg_stream(content)
    check_extent(1, stream.rows, stream.columns, stream.channels, 2)
    values = np.atleast_3d(imagecodecs.jpeg8_decode(content))
    if stream.channels == 4:
        values = inks_to_rgb(np.invert(values))  # JPEG files follow Adobe in storing inks inverted
    return picture(values, _orientation(stream.exif))


def read_png(content: bytes) -> Reading:
    import imagecodecs

    columns, rows, _, colour_type = struct.unpack_from(">IIBB", content, 16)
    check_extent(1, rows, columns, _PNG_CHANNELS[colour_type], 2)
    exif, header, at = b"", {}, len(PNG)
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IEND":
            break
        if kind == b"eXIf":
            exif = content[at + 8 : at + 8 + length]
        elif content[at + 4 : at + 8 + min(length, 32)] == SYNTHESISED_CHUNK:
            header = {SYNTHESISED: "YES"}
        elif kind == b"acTL" and int.from_bytes(content[at + 8 : at + 12]) > 1:
            raise Unreadable("an animated PNG. Save its frames as one TIFF, or one to a file")
        at += length + 12
    values = np.atleast_3d(imagecodecs.png_decode(content))
    values = over_black(values) if values.shape[2] in (2, 4) else values
    return replace(picture(values, _orientation(exif)), header=header)


def read_bmp(content: bytes) -> Reading:
    from PIL.BmpImagePlugin import BmpImageFile

    bitmap = BmpImageFile(io.BytesIO(content))
    check_extent(1, bitmap.height, bitmap.width, 4, 1)
    return picture(over_black(np.asarray(bitmap.convert("RGBA"))), 1)


def _orientation(exif: bytes) -> object:
    if not exif:
        return 1
    from PIL.Image import Exif

    tags = Exif()
    try:
        tags.load(exif)
        return tags.get(ORIENTATION_TAG, 1)
    except (SyntaxError, struct.error):  # viewers show such a picture as it is stored
        return 1


def _times(values: NDArray[Any], share: NDArray[Any]) -> NDArray[Any]:
    """`values` times `share`, in which the largest number of the type stands for 1."""
    full = np.iinfo(values.dtype).max
    if share.min() == full:
        return values
    product = np.multiply(values, share, dtype=f"u{2 * values.itemsize}")
    return np.asarray((product + full // 2) // full, dtype=values.dtype)


def over_black(values: NDArray[Any]) -> NDArray[Any]:
    """The last channel is alpha."""
    return _times(values[..., :-1], values[..., -1:])


def inks_to_rgb(cmyk: NDArray[Any]) -> NDArray[Any]:
    return over_black(np.invert(cmyk))


def picture(values: NDArray[Any], orientation: object) -> Reading:
    """Turn ([slices,] rows, columns, channels) upright, by an EXIF orientation."""
    values = grey_if_colourless(values)
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(-3, -2)
    if orientation in (3, 4, 7, 8):
        values = np.flip(values, -3)
    if orientation in (2, 3, 6, 7):
        values = np.flip(values, -2)
    # Deeper files do not say how many of their bits are in use.
    return Reading(values, None if values.dtype == np.uint8 else extremes(values))
