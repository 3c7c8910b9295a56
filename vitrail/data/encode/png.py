"""PNG files."""

import struct
import zlib
from typing import Any

import cv2
from numpy.typing import NDArray

from vitrail.data.decode.pictures import SYNTHESISED_CHUNK

_END = 12  # bytes of the last chunk


def write_png(values: NDArray[Any], synthesised: bool = False) -> bytes:
    content = cv2.imencode(".png", values[..., ::-1])[1].tobytes()
    if not synthesised:
        return content
    length, checksum = (
        struct.pack(">I", n) for n in (len(SYNTHESISED_CHUNK) - 4, zlib.crc32(SYNTHESISED_CHUNK))
    )
    return content[:-_END] + length + SYNTHESISED_CHUNK + checksum + content[-_END:]
