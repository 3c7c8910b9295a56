"""Tell stained tissue from glass and from black fill, in brightfield."""

import numpy as np
from numpy.typing import NDArray


def is_tissue(tile: NDArray[np.uint8]) -> bool:
    flat_grey = np.ptp(tile) < 8  # some scanners fill what they skipped with it
    return bool(not flat_grey and _stained(tile, black=30, colour=20, dark=190).mean() >= 0.5)


def may_be_tissue(overview: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each pixel. Lenient, since a coarse pixel mixes tissue with what lies around it."""
    return _stained(overview, black=12, colour=12, dark=215)


def _stained(pixels: NDArray[np.uint8], black: int, colour: int, dark: int) -> NDArray[np.bool_]:
    planes = np.ascontiguousarray(np.moveaxis(pixels, 2, 0))  # far quicker to reduce
    low, high = planes.min(axis=0), planes.max(axis=0)
    return np.asarray((high > black) & ((high - low >= colour) | (low < dark)))
