"""Read parts of a tiled TIFF page, and decode only the segments that they touch."""

from itertools import product
from typing import Any

import numpy as np
import PIL.Image

from vitrail.data.decode.limits import MAX_SEARCH, Unreadable
from vitrail.data.decode.streams import jpeg2000_leaves_colours
from vitrail.data.decode.tiff import check_colours, check_segments, check_stream, colour_values
from vitrail.data.decode.tiling import Pixels

_WHITE_IS_ZERO, _GREY, _YCBCR, _SEPARATE_PLANES, _APERIO_YCBCR = 0, 1, 6, 2, 33003
_KEPT_PIXELS = 1 << 23


class Segments:
    def __init__(self, page: Any, content: bytes) -> None:
        if page.dtype != np.uint8 or page.bitspersample != 8 or page.imagedepth > 1:
            raise Unreadable("a slide that is not one plane of 8-bit samples. Save it as 8-bit RGB")
        check_colours(page)
        check_segments(page, content, sparse=True)
        separate = page.planarconfig == _SEPARATE_PLANES
        luma = page.photometric == _YCBCR or page.compression == _APERIO_YCBCR
        if page.photometric == _WHITE_IS_ZERO or (separate and luma):
            raise Unreadable("a slide whose colour space is not supported. Save it as RGB")
        self._page, self._content, self._decoded = page, content, 0
        self._across = -(-page.imagewidth // page.tilewidth)
        self._per_plane = self._across * -(-page.imagelength // page.tilelength)
        self._planes = page.samplesperpixel if separate else 1
        self._kept: dict[int, Pixels | None] = {}

    def read(self, top: int, bottom: int, left: int, right: int) -> Pixels:
        """Absent segments are white, like the glass that they stand for."""
        height, width = self._page.tilelength, self._page.tilewidth
        channels = 1 if self._page.photometric == _GREY else 3
        region = np.full((bottom - top, right - left, channels), 255, np.uint8)
        for y, x in product(
            range(top - top % height, bottom, height), range(left - left % width, right, width)
        ):
            if (segment := self._segment(y // height * self._across + x // width)) is not None:
                part = segment[max(0, top - y) : bottom - y, max(0, left - x) : right - x]
                region[max(0, y - top) :, max(0, x - left) :][: len(part), : part.shape[1]] = part
        return region

    def _segment(self, index: int) -> Pixels | None:
        if index not in self._kept:
            area = self._page.tilelength * self._page.tilewidth
            if len(self._kept) * area >= _KEPT_PIXELS:
                del self._kept[next(iter(self._kept))]
            self._decoded += area
            if self._decoded > MAX_SEARCH:
                raise Unreadable("too little tissue to find in a slide so large. Add a pyramid")
            planes = range(index, self._planes * self._per_plane, self._per_plane)
            present = all(self._page.databytecounts[at] for at in planes)
            self._kept[index] = (
                colour_values(self._page, np.dstack([self._samples(at) for at in planes]))
                if present
                else None
            )
        return self._kept[index]

    def _samples(self, index: int) -> Pixels:
        page, start = self._page, self._page.dataoffsets[index]
        data = self._content[start : start + page.databytecounts[index]]
        check_stream(page, data)
        samples = page.decode(data, index, jpegtables=page.jpegtables)[0][0]
        if samples.dtype != np.uint8:
            raise Unreadable("its compressed data is deeper than its header says")
        # Only the TIFF compression code says that these are not red, green and blue.
        if page.compression == _APERIO_YCBCR and jpeg2000_leaves_colours(data):
            size = (samples.shape[1], samples.shape[0])
            samples = PIL.Image.frombytes("YCbCr", size, samples.tobytes()).convert("RGB")
        return np.asarray(samples)
