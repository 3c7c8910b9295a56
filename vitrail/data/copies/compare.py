"""Lay one image over another, and measure how far their fine detail agrees."""

from typing import NamedTuple

import numpy as np

from vitrail.data.copies.filters import Floats, blur, centres, sample

_EDGE = 0.475  # beyond it, filters reach outside the picture
_FAINT = 0.4**2  # the variance, in grey levels, of detail that recompression may erase


class Evidence(NamedTuple):
    similarity: Floats
    detail: Floats  # the share of the overlap in which both images have any
    misfit: Floats  # the difference between their detail, in grey levels
    own_grain: Floats  # in grey levels: speckle of the cleaner image that the other lacks
    shared_grain: Floats  # the correlation of their speckle
    brightening: Floats  # in grey levels


def align(first: Floats, second: Floats, warp: Floats) -> tuple[Floats, Floats]:
    """A better warp between two reliefs, by Gauss-Newton steps, and their correlation under it."""
    count, side, _ = first.shape
    places = centres(side)
    first = blur(first, 0.6, side)
    down, across = np.gradient(first, 1 / side, axis=(1, 2))
    slopes = np.stack([down * places[:, None], down, across * places, across], 1)
    slopes = slopes.reshape(count, 4, -1)
    # About 85% of a picture is in the overlap.
    solve = np.linalg.inv(
        0.85 * slopes @ slopes.swapaxes(1, 2) + 1000 * np.eye(4, dtype=np.float32)
    )
    for _ in range(4):
        grid = _warped(places, warp)
        inside = (np.maximum(abs(grid), abs(places)) < _EDGE).astype(np.float32)
        overlap = inside[:, 0, :, None] * inside[:, 1, None]
        a, b = (
            (first * overlap).reshape(count, -1),
            (sample(second, grid, 0.6) * overlap).reshape(count, -1),
        )
        warp = warp + (solve @ (slopes @ (a - b)[..., None])).reshape(count, 2, 2)
    return warp, np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b) + 1e-6)


def compare(first: Floats, second: Floats, warp: Floats) -> Evidence:
    """Tile by tile, so that a shared border or caption counts only for the area that it covers."""
    stretch, shift = warp[..., :1], warp[..., 1:]
    low = np.maximum(-_EDGE, (-_EDGE - shift) / stretch)
    high = np.minimum(_EDGE, (_EDGE - shift) / stretch)
    grid = (low + high) / 2 + (high - low) * centres(40)
    views = [(first, grid), (second, _warped(grid, warp))]

    smooth = [sample(*view, 1.5) for view in views]
    aa, bb, ab = _tiles(*(sample(*view, 1.0) - s for view, s in zip(views, smooth, strict=True)))
    strength = np.sqrt((aa + _FAINT) * (bb + _FAINT))
    weights = 1 - _FAINT / strength
    # Squared, since a copy agrees everywhere, and a look-alike in most places at best.
    discord = (weights * (1 - (ab + _FAINT) / strength) ** 2).sum(1) / (weights.sum(1) + 1e-6)
    detail = (np.minimum(aa, bb) / (np.minimum(aa, bb) + _FAINT)).mean(1)
    misfit = np.sqrt((aa + bb - 2 * ab).mean(1).clip(0))

    aa, bb, ab = _tiles(*(sample(*view, 0.45, less=0.6) for view in views))
    shared = ab / np.sqrt(aa * bb + 1e-6)
    own = np.sqrt((np.minimum(aa, bb) * (1 - shared**2)).clip(0))
    return Evidence(
        similarity=(1 - np.sqrt(discord)).clip(0, 1),
        detail=detail,
        misfit=misfit,
        own_grain=np.sort(own)[:, own.shape[1] // 3],
        shared_grain=np.sort(shared)[:, shared.shape[1] // 2],
        brightening=abs(smooth[0] - smooth[1]).mean((1, 2)),
    )


def _warped(places: Floats, warp: Floats) -> Floats:
    return warp[..., :1] * places + warp[..., 1:]


def _tiles(a: Floats, b: Floats) -> list[Floats]:
    """The local variances and covariance."""
    return [blur(product, 2.2, 10).reshape(len(a), -1) for product in (a * a, b * b, a * b)]
