"""The one way from a decoded image to a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vitrail.imaging.image import Image, resize

Frames = NDArray[np.uint8]  # (frames, channels, size, size)


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: Sequence[float]
    std: Sequence[float]
    ct_window: Sequence[float]  # the Hounsfield units shown as black and as white
    # A `bag` has a frame for each image, slice or tile. A `volume` is one cube, slices as channels.
    layout: Literal["image", "bag", "volume"] = "image"
    stacks: bool = False  # each file is a volume, a cine loop or a slide
    most_frames: int = 1  # of a file; a longer one is thinned evenly
    bag_column: str | None = None  # joins rows into a case

    def frame_count(self, shape: Sequence[int]) -> int:
        return min(int(shape[0]), self.most_frames) if self.layout == "bag" and self.stacks else 1

    def frames(self, image: Image) -> Frames:
        """The whole of each frame is kept: a crop could cut off the finding."""
        planes = image.pixels if image.is_volume else image.pixels[None]
        if self.layout == "volume":
            grey = np.stack([self._square(replace(image, pixels=p)).mean(axis=2) for p in planes])
            cube = resize(
                grey.reshape(len(grey), -1, 1).astype(np.float32), self.size, self.size**2
            )
            return np.asarray(np.rint(cube), np.uint8).reshape(1, *[self.size] * 3)
        count = self.frame_count(image.pixels.shape)
        chosen = (planes[(2 * n + 1) * len(planes) // (2 * count)] for n in range(count))
        squares = np.stack([self._square(replace(image, pixels=plane)) for plane in chosen])
        return squares.transpose(0, 3, 1, 2)

    def _square(self, image: Image) -> NDArray[np.uint8]:
        if image.pixels.dtype == np.uint8:
            return resize(image.pixels, self.size, self.size)
        low, high = self.ct_window
        unit = resize(image.intensities((low, high)), self.size, self.size)
        return np.asarray(np.rint(unit * 255), dtype=np.uint8)
