"""Read each row's label file, and hold it against the row's image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vitrail.data.annotations.boxes import boxes_in
from vitrail.data.annotations.masks import masks_in
from vitrail.data.annotations.subject import Misaligned, Subject
from vitrail.data.decode import Unreadable, read_source
from vitrail.data.parallel import map_files
from vitrail.data.store import grid_of
from vitrail.files import sha256_json
from vitrail.kinds.base import Kind, TargetRules

UNREADABLE, MISALIGNED = "unreadable label file", "label that does not fit its image"
_VERSION = 1  # raise it with any change to the targets that files give
# From a file's contents: what it says of an image.
_READERS: dict[str, Callable[[Sequence[bytes]], Callable[[Subject], Any]]] = {
    "mask": masks_in,
    "boxes": boxes_in,
}


class Outcome(NamedTuple):
    target: str = ""
    problem: str = ""
    details: str = ""
    named: str = ""  # the classes as the file has them, one to a line


_OUTCOME = list(Outcome._fields)
COLUMNS = [*_OUTCOME, "reference", "annotation"]


def read_label_file(path: Path, images: Sequence[Subject], kind: type[Kind]) -> list[Outcome]:
    try:
        contents = read_source(path)
        if path.suffix.lower() in (".xml", ".json") and not any(own.strip() for own in contents):
            raise Unreadable("an empty file, as a failed export leaves")
        about = _READERS[kind.annotation](contents)
    except Unreadable as error:
        return [Outcome("", UNREADABLE, str(error))] * len(images)

    def outcome(image: Subject) -> Outcome:
        try:
            found = about(image)
        except Unreadable as error:
            return Outcome(
                "", MISALIGNED if isinstance(error, Misaligned) else UNREADABLE, str(error)
            )
        return Outcome(
            kind.target_of(found, image.rules), named="\n".join(found.names if found else ())
        )

    return list(map(outcome, images))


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
        table.loc[rows.index, _OUTCOME] = pd.DataFrame(found, rows.index, _OUTCOME, str)
        return table.assign(reference=rows.annotation.reindex(table.index, fill_value=""))

    method = sha256_json([_VERSION, kind.name, asdict(rules)])
    bare = rows.image.str.replace(".*/", "", regex=True).str.casefold()
    namesakes = (rows.image.groupby([rows.label, bare]).transform("nunique") > 1).tolist()
    keys = [
        sha256_json([method, *own])
        for own in zip(rows.source, rows.annotation, rows.image, namesakes, strict=True)
    ]
    table.loc[rows.index, "annotation"] = keys
    outcomes: dict[str, Any] = {}
    if known is not None and "annotation" in known:
        settled = known[known.problem.isin(["", MISALIGNED])]  # a failed read may work now
        outcomes = dict(zip(settled.annotation, settled[_OUTCOME].to_numpy().tolist(), strict=True))
    unread: dict[str, dict[str, Subject]] = {}
    for key, path, name, source, alike in zip(
        keys, rows.label, rows.image, rows.source, namesakes, strict=True
    ):
        if key not in outcomes:
            unread.setdefault(path, {})[key] = Subject(
                name, grid_of(described[source]), alike, rules
            )

    def read(path: str) -> list[Outcome]:
        return read_label_file(root / path, list(unread[path].values()), kind)

    for images, own in zip(
        unread.values(), map_files("reading labels", read, list(unread)), strict=True
    ):
        outcomes |= zip(images, own, strict=True)
    table.loc[rows.index, _OUTCOME] = pd.DataFrame(
        [outcomes[key] for key in keys], rows.index, _OUTCOME, str
    )
    return table


def _twin(
    image: Mapping[str, Any],
    twin: Mapping[str, Any] | None,
    fault: str,
    kind: type[Kind],
    rules: TargetRules,
) -> Outcome:
    """A label that is an image lies in the store, as any other."""
    if twin is None:
        return Outcome("", UNREADABLE, fault)
    if difference := grid_of(image).difference(grid_of(twin)):
        return Outcome("", MISALIGNED, difference)
    return Outcome(kind.target_of({key: twin[key] for key in ("units", "pixels")}, rules))
