"""The pixels of an image as places in the patient."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.files import Json
from vitrail.imaging.image import Image

_TOLERANCE = 0.1  # of a voxel, at any corner; headers round their numbers


@dataclass(frozen=True)
class Grid:
    """The fields are as in `Image`."""

    shape: tuple[int, ...]  # ([slices,] rows, columns)
    spacing: tuple[float | None, ...] | None = None
    affine: tuple[float, ...] | None = None

    @classmethod
    def of(cls, image: Image) -> "Grid":
        """That of its source file, before the size was capped."""
        stored = cls(image.pixels.shape[:-1], image.spacing_mm, image.affine)
        return stored.resized(image.native_shape)

    @classmethod
    def restore(cls, record: Json) -> "Grid":
        return cls(**{key: value and tuple(value) for key, value in record.items()})

    def resized(self, shape: tuple[int, ...]) -> "Grid":
        """The edges stay where they were, so the first pixel's centre moves."""
        if tuple(shape) == self.shape:
            return self
        factors = np.divide(self.shape, shape).tolist()
        spacing, affine = self.spacing, self.affine
        if spacing:
            spacing = tuple(s and s * f for s, f in zip(spacing, factors, strict=True))
        if affine:
            change = np.diag([1.0, *factors, 1.0][-4:])
            change[:3, 3] = (change.diagonal()[:3] - 1) / 2
            affine = tuple((self.matrix @ change).ravel().tolist())
        return Grid(tuple(shape), spacing, affine)

    @property
    def matrix(self) -> NDArray[np.float64]:
        assert self.affine
        return np.reshape(self.affine, (4, 4))

    @property
    def in_mm(self) -> bool:
        return bool(self.spacing and all(self.spacing))

    @property
    def steps(self) -> NDArray[np.float64]:
        """For each axis, a row with the step to the next pixel: in mm if known, else in pixels."""
        if self.affine and self.in_mm:
            return self.matrix[:3, 3 - len(self.shape) : 3].T
        return np.diag(np.array(self.spacing if self.in_mm else [1] * len(self.shape), float))

    @property
    def left_right(self) -> int:
        """The axis that runs across the patient."""
        return int(np.abs(self.steps[:, 0]).argmax()) if self.affine else len(self.shape) - 1

    def places(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        """Of (..., axes), in patient coordinates."""
        return np.asarray(indices @ self.matrix[:3, 3 - len(self.shape) : 3].T + self.matrix[:3, 3])

    def difference(self, other: "Grid") -> str:
        """Why `other` does not lie on this grid; empty if it does."""
        if other.shape != self.shape:
            theirs, own = (" by ".join(map(str, grid.shape)) for grid in (other, self))
            return f"it is {theirs} pixels, and the image {own}"
        if self.affine and other.affine:
            corners = np.array(list(product(*[(0, side - 1) for side in self.shape])))
            gap = np.linalg.norm(self.places(corners) - other.places(corners), axis=1).max()
            if gap > _TOLERANCE * np.linalg.norm(self.steps, axis=1).min():
                return f"it lies up to {gap:.3g} mm from the image"
        elif len(self.shape) == 3 and bool(self.affine) != bool(other.affine):
            return "only one of it and the image has a position, so their axes may differ"
        return ""
