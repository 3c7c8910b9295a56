"""Where voxels lie in the patient, and the one order of axes that every volume is given.

An affine here is 4 by 4, and takes (slice, row, column, 1) to millimetres in DICOM's frame:
x towards the patient's left, y towards the back, z towards the head.
"""

import math
from collections.abc import Iterable
from itertools import compress, permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Spacing = tuple[float | None, ...] | None

# By the patient axis that slices cross: the (axis, direction) of slices, rows and columns.
_VIEWS = {
    0: ((0, -1), (2, -1), (1, 1)),  # sagittal
    1: ((1, 1), (2, -1), (0, 1)),  # coronal
    2: ((2, 1), (1, 1), (0, 1)),  # axial
}
_THICK = math.sqrt(2)  # no scanner setting lands on it, so rounding never decides


def spacing_of(lengths: Iterable[float | None]) -> Spacing:
    """None for a length that is absent or impossible, and for a spacing with no length at all."""
    # Seven digits are what a header holds. More would only show rounding.
    known = tuple(float(f"{n:.7g}") if n and 0 < n < math.inf else None for n in lengths)
    return known if any(known) else None


def flat(affine: Matrix) -> tuple[float, ...]:
    return tuple((affine + 0.0).ravel().tolist())  # adding 0 turns -0 into 0


def _spacing(affine: Matrix) -> Matrix:
    """Between slices it is at right angles to them, so that the product is a voxel's volume."""
    step, down, across = affine[:3, :3].T
    normal = np.cross(down, across)
    thickness = abs(step @ normal) / np.linalg.norm(normal)
    return np.array([thickness, np.linalg.norm(down), np.linalg.norm(across)])


def in_standard_view(values: NDArray[Any], affine: Matrix) -> tuple[NDArray[Any], Matrix, Matrix]:
    """Swap and flip the axes of (slices, rows, columns, channels). Nothing is resampled.

    The result depends on the anatomy alone, never on how the file laid it out. Thick slices
    keep their plane, since a cut across them shows little. Any other volume is axial.
    Gives the values, their affine and their spacing.
    """
    cosines = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # For each patient axis, the array axis that runs nearest to it.
    along = max(permutations(range(3)), key=lambda p: np.abs(cosines[range(3), p]).sum())
    spacing = _spacing(affine)
    _, middle, thickest = np.argsort(spacing)
    if 1 in values.shape[:3]:
        across = along.index(values.shape.index(1))
    else:
        across = along.index(thickest) if spacing[thickest] > _THICK * spacing[middle] else 2
    order = [along[axis] for axis, _ in _VIEWS[across]]
    flips = [affine[axis, along[axis]] * direction < 0 for axis, direction in _VIEWS[across]]
    values, affine = turned(values, affine, order, flips)
    return values, affine, _spacing(affine)


def turned(
    values: NDArray[Any], affine: Matrix, order: Iterable[int], flips: Iterable[bool]
) -> tuple[NDArray[Any], Matrix]:
    """With the three axes in `order`, and then those of `flips` reversed. No voxel moves."""
    axes = [*order, 3]
    values, affine = values.transpose(axes), affine[:, axes]
    for axis in compress(range(3), flips):
        values = np.flip(values, axis)
        affine[:, 3] += affine[:, axis] * (values.shape[axis] - 1)
        affine[:, axis] *= -1
    return values, affine
