"""Cut a slide into a bag of tiles."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from vitrail.data.decode.limits import MAX_PLACES, Unreadable, check_extent
from vitrail.data.decode.reading import Reading, grey_if_colourless
from vitrail.data.decode.tissue import is_tissue, may_be_tissue
from vitrail.imaging.image import DecodeRecipe, Image

Pair = tuple[float, float]  # down, across
Pixels = NDArray[np.uint8]  # (rows, columns, 1 or 3)
_ENLARGE = 1.1  # scans at "0.5" microns are often a little coarser
_ROUNDING = 1.001
_GLIMPSE = 4  # pixels along the side of a place, when it is screened


class Level(NamedTuple):
    shape: tuple[int, int]
    step: Pair  # full-resolution pixels in one of its own
    read: Callable[[int, int, int, int], Pixels]  # top, bottom, left, right


class Slide(NamedTuple):
    levels: list[Level]  # from fine to coarse
    microns: Pair | None  # per pixel of the first


def whole(reading: Reading, microns: Pair | None = None) -> Slide:
    """A picture that is already in memory."""
    image = reading.to_image()
    if image.is_volume:
        raise Unreadable("a stack of images, which data.tiles cannot cut. Save one to a file")
    pixels = image.preview()

    def read(top: int, bottom: int, left: int, right: int) -> Pixels:
        return pixels[top:bottom, left:right]

    return Slide([Level((pixels.shape[0], pixels.shape[1]), (1, 1), read)], microns)


def tiled(slide: Slide, recipe: DecodeRecipe) -> Image:
    side, size = recipe.tile_side, slide.levels[0].shape
    check_extent(recipe.tiles, side, side, 3, 1)
    step = _step(slide.microns, recipe.microns)
    span = (side * step[0], side * step[1])
    grid = (int(size[0] / span[0] + 1e-9), int(size[1] / span[1] + 1e-9))
    if not min(grid):
        raise Unreadable("smaller than one tile. Lower the side or the microns of data.tiles")
    if (places := math.prod(grid)) > MAX_PLACES:
        raise Unreadable(f"{places:,} places for tiles, over the limit of {MAX_PLACES:,}")
    level = _coarsest(slide, step)
    overview = _coarsest(slide, (span[0] / _GLIMPSE, span[1] / _GLIMPSE))
    order = _spread(grid)
    if overview.step > level.step:
        order = filter(_screen(overview, span, grid), order)
    tiles = ((place, _cut(level, span, place, (1, 1), side)) for place in order)
    found = dict(islice((pair for pair in tiles if is_tissue(pair[1])), recipe.tiles))
    if not found:
        raise Unreadable("no tissue found: every tile is mostly glass or empty")
    microns = (recipe.microns, recipe.microns) if recipe.microns else slide.microns
    return Image(
        np.ascontiguousarray(grey_if_colourless(np.stack([found[p] for p in sorted(found)]))),
        units="display",
        native_shape=(len(found), *size),
        spacing_mm=(None, microns[0] / 1000, microns[1] / 1000) if microns else None,
    )


def _step(own: Pair | None, wanted: float | None) -> Pair:
    """Full-resolution pixels in one pixel of a tile."""
    if wanted is None:
        return 1, 1
    if own is None:
        raise Unreadable(
            "its resolution is not in the file. Save it as a TIFF that has its microns per pixel, "
            "or leave microns out of data.tiles"
        )
    if max(own) > wanted * _ENLARGE:
        raise Unreadable(
            f"scanned at {max(own):.3g} microns a pixel, coarser than the {wanted:g} of data.tiles"
        )
    return wanted / own[0], wanted / own[1]


def _coarsest(slide: Slide, step: Pair) -> Level:
    fine = [lv for lv in slide.levels if (np.divide(lv.step, step) <= _ROUNDING).all()]
    return fine[-1] if fine else slide.levels[0]


def _spread(grid: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Every place, so that the first few within any shape are spread evenly over it.

    The factors are 2**32 over the plastic number and over its square. Unlike a regular stride,
    they favour no row or column, so a thin biopsy gets its share wherever it lies.
    """
    rows, columns = np.ogrid[: grid[0], : grid[1]]
    ranks = (rows * 2447445414 + columns * 3242174889 + (1 << 31)) % (1 << 32)
    return (divmod(int(at), grid[1]) for at in np.argsort(ranks, axis=None, kind="stable"))


def _screen(
    overview: Level, span: Pair, grid: tuple[int, int]
) -> Callable[[tuple[int, int]], bool]:
    """Whether a place is worth decoding. The overview may be large, so it is read in blocks."""
    block = max(1, int(1024 * min(np.divide(overview.step, span))))

    @cache
    def screened(row: int, column: int) -> NDArray[np.bool_]:
        rows, columns = min(block, grid[0] - row), min(block, grid[1] - column)
        maybe = may_be_tissue(_cut(overview, span, (row, column), (rows, columns), _GLIMPSE))
        return np.asarray(maybe.reshape(rows, _GLIMPSE, columns, _GLIMPSE).any(axis=(1, 3)))

    def worth(place: tuple[int, int]) -> bool:
        row, column = place[0] % block, place[1] % block
        return bool(screened(place[0] - row, place[1] - column)[row, column])

    return worth


def _cut(
    level: Level, span: Pair, place: tuple[int, int], count: tuple[int, int], side: int
) -> Pixels:
    """`count` places from `place` on, each `side` pixels square."""
    # Edges stay fractions of a pixel, since rounding them would change the scale.
    edges = np.array([place, np.add(place, count)]) * np.divide(span, level.step)
    (top, left), (bottom, right) = np.minimum(edges.round(6), level.shape).tolist()
    y, x, y_end, x_end = int(top), int(left), math.ceil(bottom), math.ceil(right)
    check_extent(1, y_end - y, x_end - x, 3, 1)
    region = level.read(y, y_end, x, x_end)
    picture = PIL.Image.fromarray(region[..., 0] if region.shape[2] == 1 else region)
    size, box = (count[1] * side, count[0] * side), (left - x, top - y, right - x, bottom - y)
    return np.atleast_3d(np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR, box)))
