"""How far the fine detail of two aligned images agrees."""

from typing import NamedTuple

import numpy as np

from vitrail.data.copies.align import EDGE, warped
from vitrail.data.copies.filters import Floats, blur, centres, sample


class Evidence(NamedTuple):
    similarity: Floats
    detail: Floats  # the share of the overlap in which both images have any
    misfit: Floats  # the difference in their detail, where 1 is faint
    own_grain: Floats  # in grey levels: speckle of the cleaner image that the other lacks
    shared_grain: Floats  # the correlation of their speckle
    brightening: Floats  # in grey levels


def compare(first: Floats, second: Floats, warp: Floats) -> Evidence:
    """Tile by tile, so that a shared border or caption counts only for the area that it covers."""
    stretch, shift = warp[..., :1], warp[..., 1:]
    low = np.maximum(-EDGE, (-EDGE - shift) / stretch)
    high = np.minimum(EDGE, (EDGE - shift) / stretch)
    pictures = np.stack([first, second])

    def overlaid(side: int, sigma: float, less: float | None = None) -> Floats:
        grid = (low + high) / 2 + (high - low) * centres(side)
        return sample(pictures, np.stack([grid, warped(grid, warp)]), sigma, less)

    # Filtering follows the warp, so that an enlarged copy shows the same detail as its original.
    both = _clipped_alike(overlaid(56, 0.55))
    smooth = blur(both, 1.3, 32)
    # Recompression erases detail below about 0.4 grey levels. But in a flat, dull image that is
    # all the detail there is, and forgiving it would make strangers alike.
    faint = (smooth.std((2, 3)).max(0) / 40).clip(0.1, 0.4)
    aa, bb, ab = _tiles((blur(both, 0.8, 32) - smooth) / faint[:, None, None])
    strength = np.sqrt((aa + 1) * (bb + 1))
    weights, least = 1 - 1 / strength, np.minimum(aa, bb)
    # Squared, since a copy agrees everywhere, and a look-alike in most places at best.
    discord = (weights * (1 - (ab + 1) / strength) ** 2).sum(1) / (weights.sum(1) + 1e-6)
    return Evidence(
        (1 - np.sqrt(discord)).clip(0, 1),
        (least / (least + 1)).mean(1),
        np.sqrt((aa + bb - 2 * ab).mean(1).clip(0)),
        *_grain(overlaid(32, 0.45, less=0.6)),
        abs(smooth[0] - smooth[1]).mean((1, 2)),
    )


def _clipped_alike(both: Floats) -> Floats:
    """Where brightening has turned a share of one image white, or black, flatten it in both."""
    levels = np.sort(both[..., ::2, ::2].reshape(*both.shape[:2], -1))
    black, white = (hit[..., 1:].sum(2).max(0) for hit in (levels < 1, levels > 254))
    low, high = (levels[:, np.arange(len(rank)), rank, None, None] for rank in (black, -1 - white))
    return np.asarray(np.minimum(np.maximum(both, low), high))


def _grain(speckle: Floats) -> tuple[Floats, Floats]:
    aa, bb, ab = _tiles(speckle)
    shared = np.asarray(ab / np.sqrt(aa * bb + 1e-6), np.float32)
    own = np.sqrt((np.minimum(aa, bb) * (1 - shared**2)).clip(0))
    # Noise is everywhere, so it shows in the quietest tiles. Texture and JPEG's ringing do not.
    return np.sort(own)[:, own.shape[1] // 8], np.sort(shared)[:, shared.shape[1] // 2]


def _tiles(both: Floats) -> list[Floats]:
    """The local variances and covariance."""
    a, b = both
    return [blur(product, 1.8, 10).reshape(len(a), -1) for product in (a * a, b * b, a * b)]
