"""Pictures for people: panels side by side, with outlines and boxes on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vitrail.imaging.boxes import Box

Panel = NDArray[np.uint8]  # (SIDE, SIDE, 3), blue first
SIDE, _CAPTION = 224, 20
_COLOURS = [
    (0, 159, 230),
    (233, 180, 86),
    (115, 158, 0),
    (66, 228, 240),
    (167, 121, 204),
    (0, 94, 213),
]


def enlarged(plane: NDArray[Any], method: int = cv2.INTER_LINEAR) -> Any:
    return cv2.resize(np.ascontiguousarray(plane), (SIDE, SIDE), interpolation=method)


def panel(plane: NDArray[Any]) -> Panel:
    """Of (rows, columns, channels), in 8 bits or from 0 to 1."""
    if plane.dtype != np.uint8:
        plane = (plane.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    shown = np.atleast_3d(
        enlarged(plane, cv2.INTER_AREA if len(plane) > SIDE else cv2.INTER_LINEAR)
    )
    return np.broadcast_to(shown[..., ::-1], (SIDE, SIDE, 3)).copy()


def outlined(picture: Panel, labels: NDArray[np.uint8]) -> Panel:
    picture, labels = picture.copy(), enlarged(labels, cv2.INTER_NEAREST_EXACT)
    for value in np.unique(labels[labels > 0]).tolist():
        edges, _ = cv2.findContours(np.uint8(labels == value), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)  # type: ignore[call-overload]
        cv2.drawContours(picture, edges, -1, _COLOURS[(value - 1) % len(_COLOURS)], 1)
    return picture


def boxed(
    picture: Panel, boxes: Sequence[Box], shape: Sequence[int], numbers: Mapping[str, int]
) -> Panel:
    """`numbers` picks each name's colour."""
    picture = picture.copy()
    for box in boxes:
        corners = np.rint(np.divide(box.corners, [*shape[::-1]] * 2) * SIDE).astype(int).tolist()
        cv2.rectangle(
            picture, corners[:2], corners[2:], _COLOURS[numbers[box.name] % len(_COLOURS)], 1
        )
    return picture


def sheet(rows: Sequence[Mapping[str, Panel]], suffix: str) -> bytes:
    """An image file of rows of panels, each with its caption."""
    strips = [np.hstack([_captioned(own, name) for name, own in row.items()]) for row in rows]
    return cv2.imencode(suffix, np.vstack(strips))[1].tobytes()


def _captioned(picture: Panel, text: str) -> Panel:
    framed = np.pad(picture, ((0, _CAPTION), (1, 1), (0, 0)), constant_values=255)
    cv2.putText(
        framed, text, (2, SIDE + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (60, 60, 60), 1, cv2.LINE_AA
    )
    return framed
