"""Synthetic pictures of discs and squares, with their masks and boxes."""

import json

import cv2
import numpy as np
import pandas as pd

from vitrail.imaging.boxes import Box, Boxes
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import Image
from vitrail.imaging.masks import Mask

SHAPE, NAMES, CODES = (48, 64), ("disc", "square"), (100, 200)
# By kind: its keys of `data`, and gates that a model of a few steps clears.
DENSE = {
    "segmentation": ({"label": "masks/{name}.png"}, "dice"),
    "detection": ({"label": "coco.json"}, "map50"),
    "registration": ({"label": "masks/{name}.png"}, "dice"),
    "reconstruction": ({"measurement": {"operator": "kspace"}}, "ssim"),
}


def scene(seed):
    """Pixels, a label map, and each object's corners."""
    random, labels = np.random.default_rng(seed), np.zeros(SHAPE, np.uint8)
    (a, b), (y, z) = random.integers(6, 10, 2).tolist(), random.integers(16, 32, 2).tolist()
    x, w = (random.integers(13, 20, 2) + np.array([0, 32])).tolist()
    cv2.circle(labels, (x, y), a, 1, -1)
    labels[z - b : z + b, w - b : w + b] = 2
    texture = cv2.resize(random.normal(0, 14, (12, 16)), SHAPE[::-1]) + random.normal(0, 3, SHAPE)
    pixels = (np.array([60, 140, 210])[labels] + texture).clip(0, 255).astype(np.uint8)
    return pixels, labels, [(x - a, y - a, x + a + 1, y + a + 1), (w - b, z - b, w + b, z + b)]


def polygon(labels, value):
    edges, _ = cv2.findContours(np.uint8(labels == value), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [(edges[0].ravel() + 0.5).tolist()]


def write_scenes(folder, count, first=0):
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    categories = [{"id": 7 + n, "name": name} for n, name in enumerate(NAMES)]
    coco = {"images": [], "annotations": [], "categories": categories}
    for n in range(first, first + count):
        pixels, labels, corners = scene(n)
        cv2.imwrite(folder / f"images/{n}.png", pixels)
        cv2.imwrite(folder / f"masks/{n}.png", np.array([0, *CODES], np.uint8)[labels])
        coco["images"].append({"id": n, "file_name": f"{n}.png", "height": 48, "width": 64})
        coco["annotations"] += [
            {"id": 2 * n + k + 1, "image_id": n, "category_id": 7 + k, "iscrowd": 0}
            | {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}
            | {"segmentation": polygon(labels, k + 1)}
            for k, (x, y, right, bottom) in enumerate(corners)
        ]
    (folder / "coco.json").write_text(json.dumps(coco))
    names = pd.Series(range(first, first + count))
    table = pd.DataFrame({"name": names, "patient": "P" + names.astype(str)})
    table.assign(sex=np.where(names % 2, "female", "male")).to_csv(
        folder / "manifest.csv", index=False
    )


def scene_case(kind, seed, volume=False):
    """Its images and its target, without any file."""
    from pycocotools.mask import encode

    pixels, labels, corners = scene(seed)
    if volume:
        pixels, labels = (np.repeat(own[None, ::2, ::2], 16, axis=0) for own in (pixels, labels))
    image = Image(pixels[..., None].copy(), "display", pixels.shape)
    if kind == "detection":
        outlines = [encode(np.asfortranarray(labels == n + 1))["counts"].decode() for n in (0, 1)]
        boxes = [
            Box(name, own, outline=outline)
            for name, own, outline in zip(NAMES, corners, outlines, strict=True)
        ]
        return image, Boxes(boxes, SHAPE).text()
    return image, "{}" if kind == "reconstruction" else Mask(
        labels, NAMES, Grid(labels.shape)
    ).text()
