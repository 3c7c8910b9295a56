"""The stored values of a DICOM file, from any transfer syntax.

imagecodecs does all decompression: it releases the GIL, and it raises on damaged data.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.frames import frame_count
from vitrail.data.decode.headers import field, text
from vitrail.data.decode.limits import Unreadable
from vitrail.data.decode.streams import Stream, jpeg2000_stream, jpeg_stream

PIXEL_FIELDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_GREY_OR_PALETTE = {"MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"}
_COLOUR = {"RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"}


def frame_shape(header: Any) -> tuple[int, int, int]:
    shape = header.Rows, header.Columns, field(header, "SamplesPerPixel") or 1
    known = {1: _GREY_OR_PALETTE, 3: _COLOUR}.get(shape[2], set())
    if text(header, "PhotometricInterpretation") not in known:
        raise Unreadable("its PhotometricInterpretation is missing or not supported")
    return shape


def stored_values(header: Any) -> NDArray[Any]:
    """(frames, rows, columns, channels) in the machine's byte order, with colour as RGB."""
    from pydicom import uid
    from pydicom.encaps import generate_frames

    syntax, shape = header.file_meta.TransferSyntaxUID, frame_shape(header)
    count = frame_count(header)
    if syntax in uid.UncompressedTransferSyntaxes:
        return _native(header, (count, *shape))
    decoders = {
        uid.RLELossless: _rle,
        **dict.fromkeys(uid.JPEGTransferSyntaxes, _jpeg),
        **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _jpeg_ls),
        **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _jpeg2000),
    }
    if syntax not in decoders:
        name = syntax.name if syntax in uid.AllTransferSyntaxes else "a private or unknown one"
        raise Unreadable(f"its transfer syntax ({name}) is not supported. Export it uncompressed")
    frames = list(generate_frames(header.PixelData, number_of_frames=count))
    if len(frames) != count:
        raise Unreadable(f"its header gives {count:,} frames, but it holds {len(frames):,}")
    return np.stack([decoders[syntax](frame, header, shape).reshape(shape) for frame in frames])


def _native(header: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    from pydicom.pixels import pixel_array
    from pydicom.pixels.utils import get_expected_length

    size = len(next(data for name in PIXEL_FIELDS if (data := field(header, name))))
    expected = get_expected_length(header)
    if size < expected:
        raise Unreadable(f"truncated or damaged: it has {size:,} of {expected:,} bytes of pixels")
    # A little padding is common. More means that the header has the wrong size.
    if size - expected > max(2, expected / shape[0] / 20):
        raise Unreadable(f"damaged: it has {size:,} bytes of pixels where {expected:,} belong")
    values = pixel_array(header, correct_unused_bits=False).reshape(shape)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return values if values.dtype.kind == "f" else _stored_bits(values, header)


def _stored_bits(values: NDArray[Any], header: Any) -> NDArray[Any]:
    """Clear the bits that are not part of the value. Old files keep overlays in them."""
    spare = (field(header, "HighBit") or 0) + 1 - header.BitsStored
    if spare > 0 and not (values & (2**spare - 1)).any():
        values = values >> spare
    return _low_bits(values, header.BitsStored, bool(header.PixelRepresentation))


def _low_bits(values: NDArray[Any], bits: int, signed: bool) -> NDArray[Any]:
    values = values.view(f"{'i' if signed else 'u'}{values.itemsize}")
    unused = 8 * values.itemsize - bits
    return (values << unused) >> unused if unused > 0 else values


def _as_rgb(values: NDArray[Any], header: Any) -> NDArray[Any]:
    from pydicom.pixels import convert_color_space

    if text(header, "PhotometricInterpretation").startswith("YBR_FULL"):
        return convert_color_space(values, "YBR_FULL", "RGB")
    return values


def _rle(frame: bytes, header: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    import imagecodecs

    rows, columns, channels = shape
    count, *starts = np.frombuffer(frame, "<u4", 16).tolist()
    size = header.BitsAllocated // 8
    if count != channels * size:
        raise Unreadable("its RLE data does not match its header")
    # Each segment holds one byte of every pixel, most significant first, and may be padded.
    planes = np.empty((count, rows * columns), np.uint8)
    for plane, start, end in zip(planes, starts, [*starts[1:count], len(frame)], strict=False):
        segment = imagecodecs.packbits_decode(frame[start:end], out=plane.size + 256)
        plane[:] = np.frombuffer(segment, np.uint8, plane.size)
    values = np.ascontiguousarray(planes.T).view(f">u{size}").astype(f"u{size}").reshape(shape)
    return _as_rgb(_stored_bits(values, header), header)


def _checked(stream: Stream, shape: tuple[int, int, int]) -> Stream:
    if stream[:3] != shape:
        found, expected = (" by ".join(map(str, size)) for size in (stream[:3], shape))
        raise Unreadable(f"its compressed image is {found}, but its header says {expected}")
    return stream


def _with_sign(values: NDArray[Any], header: Any, stream: Stream) -> NDArray[Any]:
    """Only JPEG 2000 can record a sign, and encoders get it wrong: the header decides."""
    signed = bool(header.PixelRepresentation)
    if signed == (values.dtype.kind == "i"):
        return values
    return _low_bits(values, min(stream.bits, header.BitsStored), signed)


def _jpeg(frame: bytes, header: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    import imagecodecs

    stream = _checked(jpeg_stream(frame), shape)
    if stream.channels == 1:
        return _with_sign(imagecodecs.jpeg8_decode(frame), header, stream)
    says_rgb = text(header, "PhotometricInterpretation") == "RGB"
    if stream.lossless_jpeg or (says_rgb and not stream.names_colours):
        # Left to itself, libjpeg would guess that these are YCbCr.
        values = imagecodecs.jpeg8_decode(frame, colorspace="RGB", outcolorspace="RGB")
        return _as_rgb(values, header)
    return imagecodecs.jpeg8_decode(frame)


def _jpeg_ls(frame: bytes, header: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    import imagecodecs

    stream = _checked(jpeg_stream(frame), shape)
    return _as_rgb(_with_sign(imagecodecs.jpegls_decode(frame), header, stream), header)


def _jpeg2000(frame: bytes, header: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    import imagecodecs

    stream = _checked(jpeg2000_stream(frame), shape)
    values = imagecodecs.jpeg2k_decode(frame, planar=False)
    return _as_rgb(_with_sign(values, header, stream), header)
