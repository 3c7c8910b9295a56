"""Mild faults of everyday imaging, applied to the frames that a network sees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from vitrail.imaging.image import Image
from vitrail.models.preprocessing import Frames

LOWER_CONTRAST = "lower contrast"


def _noise(picture: Any, random: np.random.Generator) -> Any:
    return picture + random.normal(0, 0.02 * 255, (*picture.shape[:2], 1))


def _blur(picture: Any, _: object) -> Any:
    return cv2.GaussianBlur(picture, (0, 0), len(picture) / 224)


def _contrast(picture: Any, _: object) -> Any:
    return 0.8 * picture + 0.2 * picture.mean(axis=(0, 1))


def _compression(picture: Any, _: object) -> Any:
    content = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 60])[1]
    return np.atleast_3d(np.asarray(cv2.imdecode(content, cv2.IMREAD_UNCHANGED)))[..., ::-1]


def _resolution(picture: Any, _: object) -> Any:
    size = picture.shape[1::-1]
    small = cv2.resize(
        picture, [max(1, side * 2 // 3) for side in size], interpolation=cv2.INTER_AREA
    )
    return cv2.resize(small, size, interpolation=cv2.INTER_CUBIC)


STRESSES: dict[str, Callable[[Any, np.random.Generator], Any]] = {
    "added noise": _noise,
    "blur": _blur,
    LOWER_CONTRAST: _contrast,
    "JPEG compression": _compression,
    "lower resolution": _resolution,
}


def stressed(frames: Frames, stress: str, random: np.random.Generator) -> Frames:
    # A cube has its slices in place of colours.
    planes = frames if frames.shape[1] == 3 else frames.reshape(-1, 1, *frames.shape[2:])
    pictures = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
    changed = np.stack([np.atleast_3d(STRESSES[stress](own, random)) for own in pictures])
    rounded: Frames = np.rint(changed).clip(0, 255).astype(np.uint8)
    return rounded.transpose(0, 3, 1, 2).reshape(frames.shape)


def stressed_image(
    image: Image, window: tuple[float, float], stress: str, random: np.random.Generator
) -> Image:
    """What the stress does to the image as the model sees it, done to its own numbers."""
    planes = image.intensities(window).reshape(-1, *image.pixels.shape[-3:]).transpose(0, 3, 1, 2)
    shown = np.rint(planes * 255).astype(np.uint8)
    change = (stressed(shown, stress, random) - shown.astype(np.float32)).transpose(0, 2, 3, 1)
    limits = np.iinfo(image.pixels.dtype)
    white = np.ptp(window) if image.units == "hounsfield" else limits.max
    pixels = image.pixels + change.reshape(image.pixels.shape) * np.float32(white / 255)
    return replace(
        image, pixels=np.rint(pixels).clip(limits.min, limits.max).astype(image.pixels.dtype)
    )
