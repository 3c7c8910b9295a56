"""Blurring and resampling of many small square pictures at once, as products of matrices.

A place is (y, x), each from -0.5 to 0.5 whatever the picture's size.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
_STEPS = 16  # positions to a pixel


def centres(count: int) -> Floats:
    """The places of `count` pixels in a row."""
    return ((np.arange(count) + 0.5) / count - 0.5).astype(np.float32)


def _gaussians(side: int, places: Floats, sigma: float) -> Floats:
    """For each place, the weight of every pixel in a row."""
    distances = (places[:, None] - centres(side)) * (side / sigma)
    # Far tails would be denormal numbers, which are very slow to multiply.
    weights = np.exp(-np.minimum(distances**2, 25) / 2) * (abs(distances) < 5)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


@cache
def _table(side: int, sigma: float, less: float | None) -> Floats:
    places = centres(side * _STEPS)
    if less is None:
        return _gaussians(side, places, sigma)
    weights = _gaussians(side, places, sigma) - _gaussians(side, places, less)
    return np.asarray(weights / np.linalg.norm(weights, axis=1, keepdims=True))


@cache
def _shrinker(before: int, after: int, sigma: float) -> tuple[Floats, Floats]:
    weights = _gaussians(before, centres(after), sigma)
    return weights, weights.T.copy()


def sample(pictures: Floats, grids: Floats, sigma: float, less: float | None = None) -> Floats:
    """Blur each picture by `sigma` pixels, and read it off at its own (2, count) grid of places.

    With `less`, that wider blur is taken away along each axis. Only speckle then passes, without
    upright or level edges, and white noise keeps its strength.
    """
    table = _table(pictures.shape[-1], sigma, less)
    steps = ((grids + 0.5) * len(table)).astype(np.intp)
    down, across = (table.take(steps[..., axis, :], 0, mode="clip") for axis in (0, 1))
    return down @ pictures @ across.swapaxes(-1, -2)


def blur(pictures: Floats, sigma: float, side: int) -> Floats:
    """Blur by `sigma` pixels, and shrink to `side` pixels."""
    down, across = _shrinker(pictures.shape[-1], side, sigma)
    return down @ pictures @ across


def turn(pictures: NDArray[np.integer], turns: Rows) -> Floats:
    """Bit 4 of a turn swaps the axes, then bit 2 flips up-down and bit 1 left-right."""
    turned = np.empty(pictures.shape, np.float32)
    for code in set(turns.tolist()):
        chosen = pictures[turns == code]
        chosen = chosen.swapaxes(1, 2) if code & 4 else chosen
        turned[turns == code] = chosen[:, :: -1 if code & 2 else 1, :: -1 if code & 1 else 1]
    return turned
