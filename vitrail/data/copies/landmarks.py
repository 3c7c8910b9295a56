"""Spots that survive cropping and recompression, each described by the patch around it."""

from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.data.copies.batches import BATCH, Arrays, in_batches, joined, pieces
from vitrail.data.copies.filters import Floats, Rows, blur

_SIDE = 32
_MARGIN = 4
_PER_IMAGE = 24
_PATCH = (1.1 * np.mgrid[-3:4, -3:4]).reshape(2, -1).astype(np.float32)
_COMPONENTS = 26
_PLACE_WEIGHT = 3  # a crop moves a landmark only a little, so its place helps to describe it
_SECOND_DIFFERENCES = ([[1], [-2], [1]], [[1, -2, 1]], np.outer([-0.5, 0, 0.5], [-0.5, 0, 0.5]))


@dataclass(frozen=True)
class Landmarks:
    image: Rows  # -1 in the spare rows of an image with few landmarks
    place: Floats
    vector: Floats  # the same for a mirrored or rotated image; the last two entries are its place
    reliefs: NDArray[np.int8]  # one for each image: coarse detail, at even contrast

    @classmethod
    def of(cls, grey: NDArray[np.uint8], pool: Executor) -> "Landmarks":
        # Whitening plays down whatever the images have in common, such as anatomy.
        _, found, _, patches = in_batches(pool, _describe, grey[:: 1 + len(grey) // 256])
        common = patches[found] if found.sum() > 1 else np.zeros_like(patches[0])
        mean = common.mean(0)
        variances, axes = np.linalg.eigh(np.cov(common.T) + 1e-5 * np.eye(len(mean)))
        whiten = (axes / np.sqrt(variances))[:, -_COMPONENTS:].astype(np.float32)
        vector = np.empty((len(grey), _PER_IMAGE, _COMPONENTS + 2), np.float32)

        def work(part: slice) -> Arrays:
            reliefs, found, place, patches = _describe(grey[part])
            vector[part, :, :-2] = unit((patches - mean) @ whiten)
            vector[part, :, -2:] = _PLACE_WEIGHT * (np.sort(abs(place)) - [0.13, 0.26])
            return reliefs, found, place

        reliefs, found, place = joined(pool.map(work, pieces(len(grey), BATCH)))
        image = np.where(found, np.arange(len(grey))[:, None], -1).ravel()
        return cls(image, place.reshape(-1, 2), vector.reshape(len(image), -1), reliefs)

    def within(self, images: NDArray[np.bool_]) -> Rows:
        return np.flatnonzero((self.image >= 0) & images[self.image])


def unit(vectors: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-9)
    return np.asarray(vectors / lengths[..., None])


def is_wide(place: Floats) -> NDArray[np.bool_]:
    """Whether a place is farther from the centre across than down."""
    return np.asarray(abs(place[..., 0]) < abs(place[..., 1]))


def _describe(grey: NDArray[np.uint8]) -> Arrays:
    pictures = grey.astype(np.float32)
    smooth = blur(pictures, 2.0, _SIDE)
    relief = blur(pictures, 1.3, _SIDE) - smooth
    contrast = np.sqrt(blur(relief * relief, 2.0, _SIDE) + np.float32(0.05))
    relief /= contrast
    found, place = _blobs(smooth, contrast)
    return (32 * relief).clip(-127, 127).astype(np.int8), found, place, _patches(relief, place)


def _blobs(smooth: Floats, contrast: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """The highest peaks of the Hessian's determinant, which ignores edges and ridges."""
    tall = smooth.reshape(-1, _SIDE)  # the seams between pictures fall in the margin
    yy, xx, xy = (cv2.filter2D(tall, -1, np.array(k, np.float32)) for k in _SECOND_DIFFERENCES)
    blob = yy * xx - xy * xy
    peaks = blob * (blob == cv2.dilate(blob, np.ones((3, 3), np.uint8)))
    inner = (peaks.reshape(smooth.shape) / contrast)[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    heights = inner.reshape(len(smooth), -1)
    best = np.argpartition(-heights, _PER_IMAGE)[:, :_PER_IMAGE]
    pixel = np.stack(np.divmod(best, inner.shape[-1]), -1) + _MARGIN
    # A parabola through each peak and its neighbours places it between pixels.
    strides = np.array([_SIDE, 1])
    flat = (pixel @ strides + _SIDE**2 * np.arange(len(smooth))[:, None])[..., None]
    before, top, after = (blob.take(flat + step * strides) for step in (-1, 0, 1))
    nudge = ((before - after) / np.minimum(2 * (before + after - 2 * top), -1e-9)).clip(-0.5, 0.5)
    place = ((pixel + nudge + 0.5) / _SIDE - 0.5).astype(np.float32)
    return np.take_along_axis(heights, best, 1) > 1e-3, place


def _patches(relief: Floats, place: Floats) -> Floats:
    """Each is read facing away from the centre, which makes it the same however the image lies."""
    wide = is_wide(place)[..., None]
    pixel, outward = (place + 0.5) * _SIDE - 0.5, np.copysign(np.float32(1), place)
    y, x = (
        pixel[..., a, None] + outward[..., a, None] * np.where(wide, _PATCH[1 - a], _PATCH[a])
        for a in (0, 1)
    )
    y = y.clip(0, _SIDE - 1) + _SIDE * np.arange(len(relief), dtype=np.float32)[:, None, None]
    maps = (at.reshape(-1, _PATCH.shape[1]) for at in (x, y))
    read = cv2.remap(
        relief.reshape(-1, _SIDE),
        next(maps),
        next(maps),
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return unit(np.asarray(read, np.float32).reshape(x.shape))
