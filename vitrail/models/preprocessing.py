"""The one way from a decoded image to a network's input."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vitrail.data.image import Image, resize


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: Sequence[float]
    std: Sequence[float]
    ct_window: Sequence[float]  # the Hounsfield units shown as black and as white

    def to_square(self, image: Image) -> NDArray[np.uint8]:
        """(channels, size, size). The whole image is kept: a crop could cut off the finding."""
        if image.pixels.dtype == np.uint8:
            square = resize(image.pixels, self.size, self.size)
        else:
            low, high = self.ct_window
            unit = resize(image.intensities((low, high)), self.size, self.size)
            square = np.rint(unit * 255).astype(np.uint8)
        return square.transpose(2, 0, 1)

    def stack(self, squares: Iterable[NDArray[np.uint8]], count: int, channels: int = 3) -> Tensor:
        batch = np.empty((count, channels, self.size, self.size), dtype=np.uint8)
        for slot, square in zip(batch, squares, strict=True):
            slot[:] = square
        return torch.from_numpy(batch)


class Normalise(torch.nn.Module):
    """From 0-255, grey or colour, to what the pretrained weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
