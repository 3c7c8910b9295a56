"""Blurring and resampling of many small square pictures at once, as products of matrices.

A place is (y, x), each from -0.5 to 0.5 whatever the picture's size.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
_STEPS = 32  # positions to a pixel


def centres(count: int) -> Floats:
    """The places of `count` pixels in a row."""
    return ((np.arange(count) + 0.5) / count - 0.5).astype(np.float32)


@cache
def _kernels(side: int, sigma: float, less: float | None) -> Floats:
    distances = (np.arange(side * _STEPS + 1)[:, None] / _STEPS - 0.5 - np.arange(side)) / sigma
    # Far tails would be denormal numbers, which are very slow to multiply.
    weights = np.exp(-(distances**2) / 2) * (abs(distances) < 5)
    weights /= weights.sum(1, keepdims=True)
    if less:
        weights -= _kernels(side, less, None)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.asarray(weights, np.float32)


def sample(pictures: Floats, grid: Floats, sigma: float, less: float | None = None) -> Floats:
    """Blur by `sigma` pixels, and read off a (2, count) grid: one for all, or one for each.

    With `less`, that wider blur is taken away along each axis. Only speckle then passes, without
    upright or level edges, and white noise keeps its strength.
    """
    side = pictures.shape[-1]
    steps = ((grid + 0.5) * (side * _STEPS) + 0.5).astype(np.intp)
    down, across = np.moveaxis(_kernels(side, sigma, less).take(steps, 0, mode="clip"), -3, 0)
    return np.asarray(down @ pictures @ np.ascontiguousarray(across.swapaxes(-1, -2)))


def blur(pictures: Floats, sigma: float, side: int) -> Floats:
    """Blur by `sigma` pixels, and shrink to `side` pixels."""
    return sample(pictures, np.tile(centres(side), (2, 1)), sigma)


def turn(pictures: NDArray[np.integer], turns: Rows) -> Floats:
    """Bit 4 of a turn swaps the axes, then bit 2 flips up-down and bit 1 left-right."""
    turned = np.empty(pictures.shape, np.float32)
    for code in set(turns.tolist()):
        chosen = pictures[turns == code]
        chosen = chosen.swapaxes(1, 2) if code & 4 else chosen
        turned[turns == code] = chosen[:, :: -1 if code & 2 else 1, :: -1 if code & 1 else 1]
    return turned
