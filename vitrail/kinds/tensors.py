"""Stored images as tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vitrail.imaging.image import Image

COLOUR = (0.45, 0.225)  # the mean and deviation that ImageNet weights expect


def planes_of(
    image: Image, window: Sequence[float], channels: int, rows: Any = slice(None)
) -> Tensor:
    """(slices, channels, rows, columns), from 0 to 1. A single image is one slice."""
    some = replace(image, pixels=(image.pixels if image.is_volume else image.pixels[None])[rows])
    planes = torch.from_numpy(some.intensities((window[0], window[1]))).movedim(-1, 1)
    if planes.shape[1] > channels:
        planes = planes.mean(dim=1, keepdim=True)
    return planes.expand(-1, channels, -1, -1)


def moments_of(image: Image, window: Sequence[float]) -> tuple[float, float]:
    """Its mean and deviation, from at most 64 slices."""
    planes = planes_of(image, window, 1, slice(None, None, 1 + len(image.pixels) // 64))
    return planes.mean().item(), max(planes.std().item(), 1e-4)


def whole(planes: Tensor, axes: int) -> Tensor:
    """From slices to a batch of one image with that many axes."""
    return planes.transpose(0, 1)[None] if axes == 3 else planes


def channels_of(images: Sequence[Image]) -> int:
    return max(int(image.pixels.shape[-1]) for image in images)


def median_shape(images: Sequence[Image]) -> Any:
    return np.median([image.pixels.shape[:-1] for image in images], axis=0)


def multiple_of(step: int, length: float) -> int:
    return max(1, round(length / step)) * step
