"""What a model makes of a case that is no row of a table."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from vitrail.imaging.grid import Grid
from vitrail.imaging.masks import Mask

SYNTHESISED = "Synthesised"  # the key in an image's header, and the mark in a file's
SUFFIXES = _, WARPED, FIELD = "", "_warped", "_field"  # of a file's stem


@dataclass(frozen=True)
class Picture:
    values: NDArray[Any]  # ([slices,] rows, columns, channels)
    grid: Grid
    # A displacement is in mm towards the patient's left, back and head or, on a grid with no
    # position, in pixels along columns, rows and slices.
    units: Literal["display", "hounsfield", "displacement"]
    scale_of: int | None = None  # the input whose file's numbers the display range stands for
    synthesised: bool = False


@dataclass(frozen=True)
class Product:
    content: Mask | Picture
    like: int = 0  # the input whose format and place it takes
    suffix: str = ""
