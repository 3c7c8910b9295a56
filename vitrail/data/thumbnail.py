"""The small copy of each image that the audit works on, so that it never needs the pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.image import Image
from vitrail.data.store import THUMBNAIL


def thumbnail(image: Image) -> NDArray[Any]:
    """One `THUMBNAIL` record. The whole image is squeezed into a square."""
    shown = image.preview()
    record = np.empty((), THUMBNAIL)
    small = np.atleast_3d(cv2.resize(shown, record["grey"].shape, interpolation=cv2.INTER_AREA))
    record["grey"] = (
        small[..., 0] if small.shape[2] == 1 else cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    )
    record["colour"] = np.atleast_3d(
        cv2.resize(small, record["colour"].shape[:2], interpolation=cv2.INTER_AREA)
    )
    return record
