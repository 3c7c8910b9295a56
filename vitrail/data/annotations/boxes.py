"""Objects as Pascal VOC, COCO and YOLO files have them. The content tells which it is."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from vitrail.data.annotations.subject import Misaligned, Subject
from vitrail.data.decode.limits import Unreadable, refusing
from vitrail.data.tables import decoded
from vitrail.files import Json
from vitrail.imaging.boxes import Box, Boxes
from vitrail.imaging.grid import Grid
from vitrail.text import fold, tidy

EMPTY, OUTSIDE = "has no area, and was dropped", "lies outside the image, and was dropped"
CUT = "reaches outside the image, and was cut"
MOST_OBJECTS = 5000  # in one image
About = Callable[[Subject], Boxes | None]


def boxes_in(contents: Sequence[bytes]) -> About:
    if len(contents) > 1 or (whole := decoded(contents[0])) is None:
        raise Unreadable("not a Pascal VOC, COCO or YOLO file")
    text = whole.strip()
    format, reader = {"<": ("Pascal VOC", _voc), "{": ("COCO", _coco)}.get(
        text[:1], ("YOLO", _yolo)
    )
    with refusing(format):
        about = reader(text)

    def checked(image: Subject) -> Boxes | None:
        if len(image.grid.shape) != 2:
            raise Misaligned("boxes are drawn on single images, and this is a volume")
        image.require_rows_and_columns()
        with refusing(format):
            found = about(image)
            return found and _cleaned(found, image.grid)

    return checked


def _cleaned(found: Boxes, grid: Grid) -> Boxes:
    if difference := grid.difference(Grid(tuple(found.shape))):
        raise Misaligned(difference)
    if len(found.boxes) > MOST_OBJECTS:
        raise Unreadable(
            f"has {len(found.boxes):,} objects in one image, over the limit of {MOST_OBJECTS:,}"
        )
    kept, faults, limits = [], Counter[str](), np.tile(grid.shape[::-1], 2)
    for box in found.boxes:
        if not box.name or not all(map(math.isfinite, box.corners)):
            raise Unreadable("has a box with no class, or with a corner that is no number")
        drawn = np.array(box.corners, float)
        inside = drawn.clip(0, limits)
        if (drawn[2:] <= drawn[:2]).any():
            faults[EMPTY] += 1
        elif (inside[2:] <= inside[:2]).any():
            faults[OUTSIDE] += 1
        else:
            faults[CUT] += int(np.abs(inside - drawn).max() > 1)  # some tools count from 1
            kept.append(replace(box, corners=inside.round(2).tolist()))
    return replace(found, boxes=kept, faults=dict(+faults))


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _voc(text: str) -> About:
    from defusedxml.ElementTree import fromstring

    if (root := fromstring(text)).tag != "annotation":
        raise Unreadable("an XML file that is not Pascal VOC. Export it as that")
    boxes = [
        Box(
            tidy(own.findtext("name")),
            [_number(own.findtext(f"bndbox/{end}")) for end in ("xmin", "ymin", "xmax", "ymax")],
        )
        for own in root.findall("object")
    ]
    shape = [int(_number(root.findtext(f"size/{side}") or "0")) for side in ("height", "width")]
    return lambda image: Boxes(boxes, shape if all(shape) else image.grid.shape)


def _yolo(text: str) -> About:
    """A line is a class and a box or a polygon, in shares of the image."""
    lines = [line.split() for line in text.splitlines() if line.strip()]
    if any(not own[0].isdigit() or len(own) < 5 or len(own) % 2 == 0 for own in lines):
        raise Unreadable(
            "not a Pascal VOC, COCO or YOLO file. A YOLO line is a class's number, then a box or "
            "a polygon"
        )
    shapes = [
        (str(int(own[0])), np.array(list(map(_number, own[1:]))).reshape(-1, 2)) for own in lines
    ]
    if any(np.abs(points).max() > 2 for _, points in shapes):
        raise Unreadable("a YOLO file in pixels. Divide by the image's width and height")

    def about(image: Subject) -> Boxes:
        boxes, grid = [], image.grid
        for name, shares in shapes:
            points = shares * grid.shape[::-1]
            if len(points) == 2:
                boxes.append(
                    Box(name, [*(points[0] - points[1] / 2), *(points[0] + points[1] / 2)])
                )
            else:
                outline = _outline([points.ravel().tolist()], grid.shape)
                boxes.append(Box(name, [*points.min(axis=0), *points.max(axis=0)], outline=outline))
        return Boxes(boxes, grid.shape, {name: int(name) for name, _ in shapes})

    return about


def _coco(text: str) -> About:
    document = json.loads(text)
    if not {"images", "annotations", "categories"} <= set(document):
        raise Unreadable(
            "a JSON file that is not COCO. It needs images, annotations and categories"
        )
    names = {
        _id(own["id"]): "" if own["name"] is None else tidy(str(own["name"]))
        for own in document["categories"]
    }
    codes = {name: id_ for id_, name in names.items() if isinstance(id_, int)}
    by_image: dict[Any, list[Json]] = {}
    for own in document["annotations"]:
        by_image.setdefault(_id(own["image_id"]), []).append(own)
    by_name: dict[str, list[Json]] = {}
    for entry in document["images"]:
        by_name.setdefault(_parts(entry["file_name"])[0], []).append(entry)

    def about(image: Subject) -> Boxes | None:
        """An image that the file does not list has no label."""
        parts, grid = _parts(image.path), image.grid
        named = by_name.get(parts[0], []) if image.path else document["images"]
        listed = [i for i in named if all(map(str.__eq__, parts, _parts(i["file_name"])))]
        # Folders are often those of another machine, so a name that is unique is enough.
        listed = listed if listed or image.has_namesake else named
        if len(listed) > 1 and not image.path:
            raise Unreadable("a COCO file of several images. Name this one in a column `image`")
        bare = any(len(_parts(own["file_name"])) == 1 for own in listed)
        if len(listed) > 1 or (bare and image.has_namesake and len(parts) > 1):
            raise Unreadable(
                "a COCO file that does not tell apart several images of this name. Give their "
                "folders in file_name"
            )
        if not listed:
            return None
        shape = (
            int(listed[0].get("height") or grid.shape[0]),
            int(listed[0].get("width") or grid.shape[1]),
        )
        if shape != grid.shape:
            return Boxes([], shape)
        boxes = []
        for own in by_image.get(_id(listed[0]["id"]), []):
            left, top, width, height = map(float, own["bbox"])
            outline = _outline(own.get("segmentation"), shape)
            boxes.append(
                Box(
                    names[_id(own["category_id"])],
                    [left, top, left + width, top + height],
                    1,
                    bool(own.get("iscrowd")),
                    outline,
                )
            )
        return Boxes(
            boxes, shape, {box.name: codes[box.name] for box in boxes if box.name in codes}
        )

    return about


def _id(value: object) -> int | str:
    """A table in between may have made 3 into "3" or 3.0."""
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _parts(path: str) -> tuple[str, ...]:
    """The file's name first."""
    return PurePosixPath(fold(path).replace("\\", "/")).parts[::-1]


def _outline(segmentation: Any, shape: tuple[int, ...]) -> str | None:
    """From polygons, or run lengths. pycocotools trusts its input, so that is checked here."""
    from pycocotools import mask

    if isinstance(segmentation, dict):
        if tuple(segmentation["size"]) != shape:
            raise Misaligned("an object's mask has another size than the image")
        if isinstance(segmentation["counts"], str):
            return str(mask.encode(mask.decode(segmentation))["counts"].decode())
        if min(segmentation["counts"]) < 0 or sum(segmentation["counts"]) != math.prod(shape):
            raise Unreadable("has a mask whose run lengths do not add up to the image")
        return str(mask.frPyObjects(segmentation, *shape)["counts"].decode())
    polygons = [
        np.clip(np.nan_to_num(np.array(own, float)), -1, max(shape) + 1).tolist()
        for own in segmentation or []
        if len(own) >= 6
    ]
    return (
        str(mask.merge(mask.frPyObjects(polygons, *shape))["counts"].decode()) if polygons else None
    )
