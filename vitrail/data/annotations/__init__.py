"""Read each row's label file, and hold it against the row's image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from vitrail.data.annotations.boxes import boxes_in
from vitrail.data.annotations.masks import Misaligned, masks_in
from vitrail.data.decode import Unreadable, read_source
from vitrail.data.parallel import map_files
from vitrail.data.store import grid_of
from vitrail.files import sha256_json
from vitrail.imaging.grid import Grid
from vitrail.kinds.base import Kind, TargetRules

UNREADABLE, MISALIGNED = "unreadable label file", "label that does not fit its image"
COLUMNS = ["target", "problem", "details", "reference", "annotation"]
_VERSION = 1  # raise it with any change to the targets that files give
# From a file's contents: what it says of an image, given that image's path and grid.
_READERS: dict[str, Callable[[Sequence[bytes]], Callable[[str, Grid], Any]]] = {
    "mask": masks_in,
    "boxes": boxes_in,
}


def read_label_file(
    path: Path, images: Sequence[tuple[str, Grid]], kind: type[Kind], rules: TargetRules
) -> list[tuple[str, str, str]]:
    """For each image: its target, or else the problem and its details."""
    try:
        about = _READERS[kind.annotation](read_source(path))
    except Unreadable as error:
        return [("", UNREADABLE, str(error))] * len(images)

    def outcome(name: str, grid: Grid) -> tuple[str, str, str]:
        try:
            return kind.target_of(about(name, grid), rules), "", ""
        except Unreadable as error:
            return "", MISALIGNED if isinstance(error, Misaligned) else UNREADABLE, str(error)

    return [outcome(*image) for image in images]


def read_annotations(
    rows: pd.DataFrame,
    root: Path,
    arrays: pd.DataFrame,
    kind: type[Kind],
    rules: TargetRules,
    known: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The `COLUMNS` for an inventory's rows. Files that `known` cases had are not read again."""
    table = pd.DataFrame("", rows.index, COLUMNS, str)
    if not kind.annotation:
        return table.assign(target=rows.target)
    table["target"] = kind.target_of(None, rules)
    readable = arrays[arrays.pixels != ""]
    rows = rows[(rows.annotation != "") & rows.source.isin(readable.index)]
    described = readable.loc[readable.index.intersection([*rows.source, *rows.annotation])].to_dict(
        "index"
    )
    if kind.annotation not in _READERS:
        pairs = zip(rows.source, rows.annotation, strict=True)
        found = [
            _twin(
                described[own],
                described.get(twin),
                arrays.problem.get(twin, "not read"),
                kind,
                rules,
            )
            for own, twin in pairs
        ]
        table.loc[rows.index, COLUMNS[:3]] = pd.DataFrame(found, rows.index, COLUMNS[:3], str)
        return table.assign(reference=rows.annotation.reindex(table.index, fill_value=""))

    method = sha256_json([_VERSION, kind.name, asdict(rules)])
    keys = [
        sha256_json([method, *own])
        for own in zip(rows.source, rows.annotation, rows.image, strict=True)
    ]
    table.loc[rows.index, "annotation"] = keys
    outcomes: dict[str, Any] = {}
    if known is not None and "annotation" in known:
        settled = known[known.problem.isin(["", UNREADABLE, MISALIGNED])]
        outcomes = dict(
            zip(settled.annotation, settled[COLUMNS[:3]].to_numpy().tolist(), strict=True)
        )
    unread: dict[str, dict[str, tuple[str, Grid]]] = {}
    for key, path, name, source in zip(keys, rows.label, rows.image, rows.source, strict=True):
        if key not in outcomes:
            unread.setdefault(path, {})[key] = name, grid_of(described[source])

    def read(path: str) -> list[tuple[str, str, str]]:
        return read_label_file(root / path, list(unread[path].values()), kind, rules)

    for images, own in zip(
        unread.values(), map_files("reading labels", read, list(unread)), strict=True
    ):
        outcomes |= zip(images, own, strict=True)
    table.loc[rows.index, COLUMNS[:3]] = pd.DataFrame(
        [outcomes[key] for key in keys], rows.index, COLUMNS[:3], str
    )
    return table


def _twin(
    image: Mapping[str, Any],
    twin: Mapping[str, Any] | None,
    fault: str,
    kind: type[Kind],
    rules: TargetRules,
) -> tuple[str, str, str]:
    """A label that is an image lies in the store, as any other."""
    if twin is None:
        return "", UNREADABLE, fault
    if difference := grid_of(image).difference(grid_of(twin)):
        return "", MISALIGNED, difference
    return kind.target_of({key: twin[key] for key in ("units", "pixels")}, rules), "", ""
