"""TIFF. Pages of one size are a volume."""

import io
import logging
import math
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.limits import MAX_FRAMES, MAX_PIXELS, NeedsTiles, Unreadable, check_extent
from vitrail.data.decode.pictures import ORIENTATION_TAG, inks_to_rgb, over_black, picture
from vitrail.data.decode.reading import Reading, stretched
from vitrail.data.decode.streams import jpeg2000_stream, jpeg_stream

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_CHANNELS = {_WHITE_IS_ZERO: 1, _GREY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3}
_JPEG, _UNASSOCIATED_ALPHA = 7, 2
# None, CCITT, LZW, deflate, PackBits, LZMA and Zstandard: the page sets the size they unpack to.
_PLAIN = {1, 2, 3, 4, 5, 8, 32946, 32773, 34925, 50000}
_STREAMS = {_JPEG: jpeg_stream} | dict.fromkeys((33003, 33004, 33005, 34712), jpeg2000_stream)

# tifffile logs damage and goes on. What bears on pixels is checked here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_tiff(content: bytes) -> Reading:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages = _full_size_pages(file, content)
        first = pages[0]
        if first.dtype is None or first.dtype.kind not in "buif" or first.imagedepth > 1:
            raise Unreadable("a TIFF with a type of sample that is not supported")
        size = (first.imagelength, first.imagewidth)
        check_extent(len(pages), *size, max(3, first.samplesperpixel), first.dtype.itemsize)
        values = np.stack([_page_values(page, content) for page in pages])
        reading = picture(
            values if len(pages) > 1 else values[0], first.tags.valueof(ORIENTATION_TAG)
        )
    if first.photometric != _WHITE_IS_ZERO:
        return reading
    shown = stretched(reading.values, reading.levels) if reading.levels else reading.values
    return Reading(np.invert(shown))


def all_pages(file: Any, content: bytes) -> list[Any]:
    pages = [page.aspage() for page in islice(file.pages, MAX_FRAMES + 1)]
    check_extent(len(pages) or 1, 1, 1, 1, 1)
    link = file.pages.next_page_offset
    if not pages or any(content[link : link + file.tiff.offsetsize]):
        raise Unreadable("a truncated TIFF file: pages are missing")
    return pages


def _full_size_pages(file: Any, content: bytes) -> list[Any]:
    pages = all_pages(file, content)
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages
    main = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    advice = "Set data.tiles in params.yaml to read it as tiles"
    if main.is_tiled and main.imagelength * main.imagewidth > MAX_PIXELS:
        size = f"{main.imagelength:,} by {main.imagewidth:,} pixels"
        raise NeedsTiles(f"a slide of {size}, over the limit of {MAX_PIXELS:,}. {advice}")
    if main.is_tiled and file.is_svs:
        raise NeedsTiles(f"an Aperio slide. {advice}")
    kept = [page for page in pages if _layout(page) == _layout(main)]
    if len(kept) < len(pages) and (
        len(kept) > 1 or not all(page is main or _is_small_copy(page, main) for page in pages)
    ):
        raise Unreadable("a TIFF whose pages differ in size or type. Save one image to a file")
    if file.is_imagej or file.is_ome or file.is_shaped:
        series = file.series[0]
        outer = {a: n for a, n in zip(series.axes, series.shape, strict=True) if a not in "YXS"}
        stacks = [a for a, n in outer.items() if n > 1]
        many = file.is_ome and len(file.series) > 1 and len(kept) > 1
        if many or "C" in stacks or len(stacks) > 1 or math.prod(outer.values()) > len(kept):
            raise Unreadable(
                "a TIFF whose pages are not one stack of slices, such as one with channels. "
                "Save one stack to a file"
            )
    return kept


def _layout(page: Any) -> tuple[object, ...]:
    return page.shaped, page.dtype, page.photometric


def _is_small_copy(page: Any, main: Any) -> bool:
    """Whether a page has the proportions of a preview or a pyramid level. Not all are marked."""
    scale = page.imagewidth / main.imagewidth
    return bool(scale < 0.6 and abs(page.imagelength - scale * main.imagelength) <= 2)


def check_segments(page: Any, content: bytes, sparse: bool = False) -> None:
    """With `sparse`, a segment may be marked as absent, as scanners do with glass."""
    if page.compression not in _PLAIN and page.compression not in _STREAMS:
        raise Unreadable("a TIFF compression that is not supported. Save it with LZW or deflate")
    rows, columns = page.tilelength or page.imagelength, page.tilewidth or page.imagewidth
    check_extent(1, rows, columns, page.samplesperpixel, page.dtype.itemsize)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    # tifffile would leave a strip or tile that is absent black.
    if len(segments) < math.prod(page.chunked) or not all(
        start and start + count <= len(content) if count else sparse for start, count in segments
    ):
        raise Unreadable("a truncated TIFF file: part of its pixel data is missing")


def check_stream(page: Any, segment: bytes) -> None:
    if describe := _STREAMS.get(page.compression):
        rows, columns = page.tilelength or page.imagelength, page.tilewidth or page.imagewidth
        stream = describe(segment)
        # A last strip may be padded to whole JPEG blocks.
        if stream.rows > rows + 16 or stream.columns > columns + 16 or stream.channels > 4:
            raise Unreadable("its compressed data is larger than its header says")


def check_colours(page: Any) -> None:
    colours = page.photometric
    if colours not in _CHANNELS or (colours == _YCBCR and page.compression != _JPEG):
        raise Unreadable("a TIFF colour space that is not supported. Save it as RGB or grey")
    channels = _CHANNELS[colours]
    extra = page.samplesperpixel - channels
    if extra and (extra != 1 or (channels == 1 and not any(page.extrasamples))):
        raise Unreadable(f"a TIFF with {page.samplesperpixel} channels. Save it as RGB or grey")


def _page_values(page: Any, content: bytes) -> NDArray[Any]:
    check_colours(page)
    check_segments(page, content)
    if page.compression in _STREAMS:
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=True):
            check_stream(page, content[start : start + count])
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return colour_values(page, np.concatenate(planes, axis=-1))


def colour_values(page: Any, samples: NDArray[Any]) -> NDArray[Any]:
    """(rows, columns, 1 or 3), from the samples of a page or of a part of it."""
    colours = page.photometric
    values = samples[..., : _CHANNELS[colours]]
    if colours == _PALETTE:
        palette = page.colormap.T  # 16 bits by the standard, nearly always made from 8
        values = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return np.asarray(values[samples[..., 0].astype(np.uint16)])
    if page.bitspersample in (1, 2, 4):
        return values.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if colours == _CMYK:
        return inks_to_rgb(values)
    if page.extrasamples == (_UNASSOCIATED_ALPHA,):
        return values * samples[..., -1:] if samples.dtype.kind == "f" else over_black(samples)
    return values
