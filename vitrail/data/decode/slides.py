"""Which pages of a TIFF are the slide, and at what resolution."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from xml.etree import ElementTree

from vitrail.data.decode.limits import Unreadable
from vitrail.data.decode.pictures import ORIENTATION_TAG
from vitrail.data.decode.segments import Segments
from vitrail.data.decode.sources import OTHER_SLIDE
from vitrail.data.decode.tiff import all_pages, read_tiff
from vitrail.data.decode.tiling import Level, Pair, Slide, whole

# These overlap, pad or arrange their pages in ways of their own, which would be misread.
_VENDORS = ("ndpi", "scn", "bif", "philips", "qpi", "avs", "sis")
_EXTRA = re.compile(r"^\s*(label|macro|thumbnail|overview)( image| \d+x\d+.*)?\s*$", re.I | re.M)
_MPP = re.compile(r"\|\s*MPP\s*=\s*([^|]*)")
_OME_MICRONS = {"nm": 1e-3, "\xb5m": 1, "\u03bcm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_TAG_MICRONS = {2: 25400, 3: 1e4, 4: 1e3, 5: 1}  # by ResolutionUnit
_MACRO, _MOST_LEVELS = 9, 32
_SEVERAL = "a slide with several scenes, focal planes or channels. Save one to a file"


@contextmanager
def opened(content: bytes) -> Iterator[Slide]:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first = file.pages.first
        if any(getattr(first, f"is_{v}") for v in _VENDORS) or first.software[:7] == "MedScan":
            raise Unreadable(OTHER_SLIDE)
        pages = all_pages(file, content)
        shown = [page for page in pages if not _is_extra(page)]
        ome = _ome_pixels(first.description) if first.is_ome else {}
        if ome:
            size = (int(ome["SizeY"]), int(ome["SizeX"]))
            shown = [page for page in shown if _size(page) == size]
        if not shown:
            raise Unreadable("a TIFF with a label or a preview, but no slide")
        main = shown[0] if shown[0].is_tiled else max(shown, key=_area)
        if math.prod(int(ome.get(f"Size{axis}", 1)) for axis in "ZCT") > main.samplesperpixel:
            raise Unreadable(_SEVERAL)  # the others may be in other files
        microns = _microns(main, ome)
        if main.is_tiled:
            below = tifffile.TiffPages(main)[:_MOST_LEVELS] if main.subifds else []
            levels = _levels(main, shown, [page.aspage() for page in below])
            yield Slide([_level(page, main, content) for page in levels], microns)
        elif main is max(pages, key=_area):  # which is the one that `read_tiff` takes
            turned = main.tags.valueof(ORIENTATION_TAG) in (5, 6, 7, 8)
            yield whole(read_tiff(content), microns[::-1] if microns and turned else microns)
        else:
            raise Unreadable("a TIFF whose pages differ in size or type. Save one image to a file")


def _size(page: Any) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _area(page: Any) -> int:
    return int(page.imagelength * page.imagewidth)


def _is_extra(page: Any) -> bool:
    names = f"{page.description}\n{page.tags.valueof('PageName', '')}"
    return bool(page.is_mask or page.subfiletype == _MACRO or _EXTRA.search(names))


def _ome_pixels(description: str) -> dict[str, str]:
    """The attributes of the one image that is not a label or the like."""
    images = ElementTree.fromstring(description).iterfind("{*}Image")
    found = [
        pixels.attrib
        for image in images
        if not _EXTRA.search(image.get("Name", ""))
        for pixels in image.iterfind("{*}Pixels")
    ]
    if not found:
        raise Unreadable("an OME-TIFF whose header describes no slide")
    if len(found) > 1:
        raise Unreadable(_SEVERAL)
    return found[0]


def _levels(main: Any, pages: list[Any], below: list[Any]) -> list[Any]:
    """From fine to coarse. Thumbnails and labels are in strips, or have other proportions."""
    levels = [main]
    for page in sorted([*pages, *below], key=_area, reverse=True):
        if page is main or not page.is_tiled or _is_extra(page):
            continue
        if _is_level(page, main) and _area(page) < _area(levels[-1]):
            levels.append(page)
        elif _area(page) >= _area(main) or not (page.is_reduced or page.is_subifd):
            raise Unreadable(_SEVERAL)
    return levels


def _is_level(page: Any, main: Any) -> bool:
    """Either side may be rounded by a pixel, which in a long slide shifts the proportions a lot."""
    skew = abs(page.imagelength * main.imagewidth - page.imagewidth * main.imagelength)
    return bool(skew <= sum(_size(main)) and page.samplesperpixel == main.samplesperpixel)


def _level(page: Any, main: Any, content: bytes) -> Level:
    def step(full: int, own: int) -> float:
        # A level's size is rounded, so the ratio of sizes is only near the true factor.
        nearest = round(full / own)
        return nearest if abs(full / nearest - own) < 1 else full / own

    steps = (step(main.imagelength, page.imagelength), step(main.imagewidth, page.imagewidth))
    return Level(_size(page), steps, Segments(page, content).read)


def _microns(page: Any, ome: dict[str, str]) -> Pair | None:
    """Per pixel, down and across. Writers fill in defaults such as 72 dpi, hence the bounds."""

    def physical(axis: str) -> float:
        unit = ome.get(f"PhysicalSize{axis}Unit", "um")
        return float(ome[f"PhysicalSize{axis}"]) * _OME_MICRONS[unit]

    def aperio(_: str) -> float:
        return float(_MPP.findall(page.description)[0])

    def tagged(axis: str) -> float:
        pixels, units = page.tags[f"{axis}Resolution"].value
        return float(_TAG_MICRONS[page.tags["ResolutionUnit"].value] * units / pixels)

    for source, low, high in ((physical, 0.01, 50), (aperio, 0.01, 50), (tagged, 0.05, 5)):
        with suppress(LookupError, ValueError, ZeroDivisionError):
            down, across = source("Y"), source("X")
            if low <= down <= high and low <= across <= high:
                return down, across
    return None
