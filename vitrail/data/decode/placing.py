"""Which pixels of an image's grid a DICOM frame covers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.frames import Frame
from vitrail.data.decode.stacking import affine_of
from vitrail.imaging.grid import Grid

_SLICE_TOLERANCE, _TOLERANCE = 0.3, 0.1  # of a pixel; a stack may be a little uneven


def frame_steps(frame: Frame, shape: tuple[int, int], grid: Grid) -> NDArray[Any] | None:
    """Its first pixel's indices, then the steps down and across. None if it is off the grid."""
    if (own := affine_of(frame, None)) is None or not grid.affine:
        return None
    vectors = np.stack([own[:3, 3] - grid.matrix[:3, 3], own[:3, 1], own[:3, 2]])
    steps = np.rint(vectors @ np.linalg.pinv(grid.steps))
    errors = np.linalg.norm(steps @ grid.steps - vectors, axis=1)
    lengths = np.linalg.norm(grid.steps, axis=1)
    slack = max(
        _TOLERANCE * lengths.min(), _SLICE_TOLERANCE * lengths @ (steps[1:] == 0).all(axis=0)
    )
    along = np.abs((steps[0] @ grid.steps - vectors[0]) @ np.linalg.pinv(grid.steps))
    in_plane = (along * (steps[1:] != 0).any(axis=0)).max() <= _SLICE_TOLERANCE
    fits = in_plane and errors[0] <= slack and errors[1:] @ shape <= 5 * _TOLERANCE * lengths.min()
    return steps.astype(int) if fits and (np.abs(steps[1:]).sum(axis=1) == 1).all() else None


def indices(steps: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(first + down * rows + across * columns for first, down, across in steps.T)
