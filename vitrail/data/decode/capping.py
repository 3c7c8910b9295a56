"""Shrink an image to the size that is stored, and keep its geometry true."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.imaging.grid import Grid
from vitrail.imaging.image import Image


def capped(image: Image, max_side: int) -> Image:
    """Rows and columns shrink in proportion. Slices are all kept."""
    before = image.pixels.shape[-3:-1]
    if max(before) <= max_side:
        return image
    rows, columns = (max(1, round(side * max_side / max(before))) for side in before)
    if image.is_volume:
        pixels = np.stack([_shrunk(plane, rows, columns) for plane in image.pixels])
    else:
        pixels = _shrunk(image.pixels, rows, columns)
    grid = Grid(image.pixels.shape[:-1], image.spacing_mm, image.affine).resized(pixels.shape[:-1])
    return replace(image, pixels=pixels, spacing_mm=grid.spacing, affine=grid.affine)


def _shrunk(plane: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """Every source pixel counts. OpenCV averages areas quickly only when it halves."""
    import cv2

    while True:
        height, width = plane.shape[:2]
        if height < 2 * rows or width < 2 * columns or height % 2 or width % 2:
            break
        plane = cv2.resize(plane, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    skips_none = height < 2 * rows and width < 2 * columns
    method = cv2.INTER_LINEAR if skips_none else cv2.INTER_AREA
    return np.atleast_3d(cv2.resize(plane, (columns, rows), interpolation=method))
