"""The small copy of each image that the audit works on, so that it never needs the pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.store import THUMBNAIL
from vitrail.imaging.image import Image


def thumbnail(image: Image) -> NDArray[Any]:
    """One `THUMBNAIL` record. The whole image is squeezed into a square."""
    record = np.empty((), THUMBNAIL)
    small = _square(image.preview(), len(record["grey"]))
    record["grey"] = (
        small[..., 0] if small.shape[2] == 1 else cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    )
    record["colour"] = _square(small, len(record["colour"]))
    return record


def _square(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    # Enlarging by area would repeat pixels, and the steps between them would pass for detail.
    rows, columns = (min(side, length) for length in pixels.shape[:2])
    shrunk = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA)
    return np.atleast_3d(cv2.resize(shrunk, (side, side), interpolation=cv2.INTER_CUBIC))
