"""The objects in one image, and the text that they are stored as."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Box:
    name: str
    corners: Sequence[float]  # left, top, right, bottom, in pixels from the image's corner
    score: float = 1
    crowd: bool = False  # a region of many, in which detections count for nothing
    outline: str | None = None  # its own mask, as COCO's compressed run lengths


@dataclass(frozen=True)
class Boxes:
    boxes: Sequence[Box]
    shape: Sequence[int]  # rows, columns
    codes: dict[str, int] = field(default_factory=dict)  # by name, its id in files
    faults: dict[str, int] = field(default_factory=dict)  # how many were dropped or cut, and why

    @property
    def names(self) -> list[str]:
        return sorted({box.name for box in self.boxes})

    def text(self) -> str:
        record = vars(self) | {"boxes": [list(vars(box).values()) for box in self.boxes]}
        return json.dumps({"classes": self.names} | record, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> "Boxes":
        record = json.loads(text)
        boxes = [Box(*own) for own in record["boxes"]]
        return cls(boxes, record["shape"], record["codes"], record["faults"])

    def run_lengths(self, box: Box) -> dict[str, Any]:
        """Its mask, as pycocotools takes it."""
        return {"size": list(self.shape), "counts": box.outline}


def corners_of(boxes: Sequence[Box]) -> NDArray[np.float64]:
    return np.array([box.corners for box in boxes], float).reshape(-1, 4)


def overlaps(found: NDArray[Any], true: NDArray[Any], crowd: NDArray[Any]) -> NDArray[np.float64]:
    """Intersection over union or, with a crowd, over the detection's own area."""
    low, high = (
        np.maximum(found[:, None, :2], true[:, :2]),
        np.minimum(found[:, None, 2:], true[:, 2:]),
    )
    shared = (high - low).clip(0).prod(axis=2)
    own, theirs = ((corners[:, 2:] - corners[:, :2]).prod(axis=1) for corners in (found, true))
    whole = np.where(crowd, own[:, None], own[:, None] + theirs - shared)
    return np.asarray(shared / np.maximum(whole, 1e-12))
