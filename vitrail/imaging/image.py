"""A decoded image."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import PIL.Image
from numpy.typing import NDArray

FULL_CT_WINDOW = (-1000.0, 1000.0)
UNDERSAMPLED = "Undersampled"  # in a header: the pixels are zero filled from part of k-space


@dataclass(frozen=True)
class DecodeRecipe:
    """How source files become arrays. It travels in the store and in the bundle."""

    max_side: int  # of rows and columns; slices are all kept
    version: int = 2  # raise it with any change to the pixels that decoding gives
    tiles: int = 0  # the most tiles a slide gives; with 0, images are not tiled
    tile_side: int = 224
    microns: float | None = None  # per pixel of a tile; None is the file's full resolution


@dataclass(frozen=True)
class Image:
    # A slide's tiles stand as slices, in reading order. `native_shape` has the slide's own size.
    pixels: NDArray[Any]  # ([slices,] rows, columns, channels), with channels 1 or 3
    # `display`: the range of an unsigned type runs from black to white.
    units: Literal["display", "hounsfield"]
    native_shape: tuple[int, ...]  # ([slices,] rows, columns) before the size was capped
    # Of `pixels`, in the same order. An entry that the source does not give is None.
    spacing_mm: tuple[float | None, ...] | None = None
    modality: str = ""
    synthetic: bool = False
    header: dict[str, str] = field(default_factory=dict)  # only fields that identify nobody
    # A 4 by 4 matrix, row by row, from (slice, row, column, 1) of `pixels` to mm towards the
    # patient's left, back and head. A flat image has zeros in the first column.
    affine: tuple[float, ...] | None = None
    # What an MRI scanner measured: (slices, coils, rows, columns) at the native size, scaled so
    # that white is 1. Columns that were not sampled are zero.
    kspace: NDArray[np.complex64] | None = None

    def digest(self) -> str:
        """Equal for equal pixels, whatever file format or header they came in."""
        digest = hashlib.sha256(f"{self.pixels.dtype.str}{self.pixels.shape}".encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()

    def intensities(self, window: tuple[float, float] = FULL_CT_WINDOW) -> NDArray[np.float32]:
        """From 0 (black) to 1 (white). `window` applies to Hounsfield units only."""
        if self.units == "display":
            return np.asarray(self.pixels * np.float32(1 / np.iinfo(self.pixels.dtype).max))
        low, high = window
        return np.clip((self.pixels.astype(np.float32) - low) / (high - low), 0, 1)

    def preview(self) -> NDArray[np.uint8]:
        """(rows, columns, channels) in 8 bits, as a viewer shows it. Of a volume, the middle."""
        flat = replace(self, pixels=self.pixels[len(self.pixels) // 2]) if self.is_volume else self
        if flat.pixels.dtype == np.uint8:
            return flat.pixels
        return np.asarray(flat.intensities() * 255 + 0.5, dtype=np.uint8)

    @property
    def is_volume(self) -> bool:
        return self.pixels.ndim == 4

    @property
    def is_undersampled(self) -> bool:
        return UNDERSAMPLED in self.header

    @property
    def plane(self) -> str:
        return plane_of(self.affine)


def plane_of(affine: Any) -> str:
    """The anatomical plane nearest to that of the rows and columns, or "" if unknown."""
    if affine is None:
        return ""
    axes = np.reshape(affine, (4, 4))[:3]
    return ("sagittal", "coronal", "axial")[np.abs(np.cross(axes[:, 1], axes[:, 2])).argmax()]


def resize(pixels: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    """Antialiased bilinear resampling of (rows, columns, channels), in the same type."""

    def resampled(plane: NDArray[Any]) -> NDArray[Any]:
        picture = PIL.Image.fromarray(plane).resize((columns, rows), PIL.Image.Resampling.BILINEAR)
        return np.asarray(picture)

    if pixels.dtype == np.uint8:
        return np.atleast_3d(resampled(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    planes = np.dstack([resampled(p) for p in np.moveaxis(pixels.astype(np.float32), 2, 0)])
    return planes if pixels.dtype.kind == "f" else np.rint(planes).astype(pixels.dtype)
