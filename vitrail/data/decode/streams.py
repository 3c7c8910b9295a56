"""What a JPEG, JPEG-LS or JPEG 2000 stream says of itself, before a decoder acts on it."""

import re
import struct
from typing import NamedTuple

from vitrail.data.decode.limits import Unreadable

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that have a length
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_LOSSLESS = {0xC3, 0xC7, 0xCB, 0xCF}
_START_OF_SCAN, _JFIF, _EXIF, _ADOBE = 0xDA, 0xE0, 0xE1, 0xEE


class Stream(NamedTuple):
    rows: int
    columns: int
    channels: int
    bits: int
    lossless_jpeg: bool = False
    names_colours: bool = False  # a JFIF or Adobe segment says whether they are YCbCr
    exif: bytes = b""


def jpeg_stream(content: bytes) -> Stream:
    frames, names_colours, exif, at = [], False, b"", 2
    while (found := _MARKER.search(content, at)) and found[0][1] != _START_OF_SCAN:
        marker, start = found[0][1], found.end() + 2
        at = found.end() + int.from_bytes(content[found.end() : start])
        if marker in _START_OF_FRAME:
            frames.append((*struct.unpack_from(">BHHB", content, start), marker in _LOSSLESS))
        elif marker in (_JFIF, _ADOBE):
            names_colours |= content.startswith((b"JFIF", b"Adobe"), start)
        elif marker == _EXIF and not exif and content.startswith(b"Exif\0", start):
            exif = content[start:at]
    # libjpeg paints the missing part of a truncated image grey, and reports no error.
    if not found or content.rfind(b"\xff\xd9", at) < 0:
        raise Unreadable("its JPEG data is truncated")
    ((bits, rows, columns, channels, lossless),) = frames
    return Stream(rows, columns, channels, bits, lossless, names_colours, exif)


def jpeg2000_stream(content: bytes) -> Stream:
    """From the SIZ segment (ISO 15444-1, A.5.1)."""
    at = 0
    while not content.startswith(b"\xff\x4f\xff\x51", at):  # step over a JP2 file's boxes
        length, kind = struct.unpack_from(">I4s", content, at)
        at += 8 if kind == b"jp2c" else max(8, length)
    right, bottom, left, top, channels, depth = struct.unpack_from(">4I16xHB", content, at + 8)
    if content.rfind(b"\xff\xd9", at) < 0:
        raise Unreadable("its JPEG 2000 data is truncated")
    return Stream(bottom - top, right - left, channels, (depth & 0x7F) + 1)


def jpeg2000_leaves_colours(content: bytes) -> bool:
    """Whether the decoder returns the three components as they were stored.

    It makes RGB itself from a JP2 file, from subsampled chroma and after a component transform.
    """
    if not content.startswith(b"\xff\x4f\xff\x51") or content[40:42] != b"\0\3":
        return False
    at = 2
    while content[at + 1] != 0x52:  # the COD segment (A.6.1)
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    return content[46] == 1 and not content[at + 8]
