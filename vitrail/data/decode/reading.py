"""What a reader returns, and how that becomes a stored image."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitrail.data.decode.limits import Unreadable
from vitrail.imaging.image import Image

Levels = tuple[float, float]  # the values shown as black and as white


@dataclass(frozen=True)
class Reading:
    """An image in the file's own numbers, where it has them. The other fields are `Image`'s."""

    values: NDArray[Any]  # ([slices,] rows, columns, channels)
    # None: Hounsfield units, or an unsigned type whose range already runs from black to white.
    levels: Levels | None = None
    hounsfield: bool = False
    spacing_mm: tuple[float | None, ...] | None = None
    affine: tuple[float, ...] | None = None
    modality: str = ""
    synthetic: bool = False
    header: dict[str, str] = field(default_factory=dict)
    kspace: NDArray[np.complex64] | None = None

    def to_image(self) -> Image:
        pixels = self.values
        if self.levels:
            pixels = stretched(pixels, self.levels)
        elif self.hounsfield and pixels.dtype != np.int16:
            pixels = np.empty(pixels.shape, np.int16)
            for part in _parts(pixels):
                pixels[part] = np.rint(self.values[part].astype(np.float32)).clip(-32768, 32767)
        return Image(
            np.ascontiguousarray(pixels),
            units="hounsfield" if self.hounsfield else "display",
            native_shape=pixels.shape[:-1],
            spacing_mm=self.spacing_mm,
            affine=self.affine,
            modality=self.modality,
            synthetic=self.synthetic,
            header=self.header,
            kspace=self.kspace,
        )


def _parts(values: NDArray[Any]) -> list[slice]:
    """Pieces of the first axis that are small enough to work on in floating point."""
    step = max(1, (1 << 18) // values[0].size)
    return [slice(start, start + step) for start in range(0, len(values), step)]


def extremes(values: NDArray[Any]) -> Levels:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise Unreadable("has pixels that are not finite numbers. Replace them with a real value")
    return low, high


def linear(stored: NDArray[Any], slope: float, intercept: float) -> NDArray[Any]:
    if (slope, intercept) == (1, 0):
        return stored
    if stored.dtype.kind != "f" and slope == 1 and intercept.is_integer():
        ends = [end + intercept for end in (*extremes(stored), 0)]
        if min(ends) >= -32768 and max(ends) <= 32767:  # as for nearly all CT: half the memory
            return stored.astype(np.int16) + np.int16(intercept)
    values = np.empty(stored.shape, np.result_type(stored.dtype, np.float32))
    for part in _parts(stored):
        values[part] = stored[part] * np.float64(slope) + intercept
    return values


def stretched(values: NDArray[Any], levels: Levels) -> NDArray[np.uint16]:
    black, white = levels
    shown = np.empty(values.shape, np.uint16)
    for part in _parts(values):
        # Double precision, so that equal numbers give equal pixels whatever type they came in.
        scaled = np.subtract(values[part], black, dtype=np.float64)
        scaled *= 65535 / (white - black or 1)
        shown[part] = np.rint(scaled.clip(0, 65535, out=scaled), out=scaled)
    return shown


def grey_if_colourless(values: NDArray[Any]) -> NDArray[Any]:
    if values.shape[-1] == 1:
        return values
    # One row shows the colour in nearly every image that has any.
    for part in (values[..., values.shape[-3] // 2, :, :], values):
        if (part[..., 0] != part[..., 1]).any() or (part[..., 0] != part[..., 2]).any():
            return values
    return values[..., :1]
