"""The records of a manifest's rows, read anew only when a file or a setting has changed."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from vitrail.data.digests import Cache, digest_sources
from vitrail.data.events import EventFile, event_files, read_events
from vitrail.data.events.cases import Joined, join_events
from vitrail.data.manifest import Manifest, is_from_events
from vitrail.data.tables import find_column, read_table
from vitrail.errors import InputError
from vitrail.files import Json, sha256_json, write_bytes
from vitrail.kinds.base import Kind
from vitrail.problem.config import Data
from vitrail.records.history import History, RecordRecipe, Records
from vitrail.records.packing import pack
from vitrail.text import column_key, some

_METHOD = 2  # raise it with any change to the histories that an export gives
CACHED = "records.zip"
OWN_COLUMNS = ["record", "taken", "untimely", "label"]
NO_TIME, TOO_LATE = "no prediction time", "an image from after the prediction time"


@dataclass(frozen=True)
class Recorded:
    # By row: `record`, `taken`, `untimely`, a `label` from later events, and `events:` columns.
    rows: pd.DataFrame
    packed: bytes
    counts: Json


def join_manifest(
    manifest: Manifest, data: Data, recipe: RecordRecipe, parents: Mapping[str, str] = {}
) -> Joined:
    patients, files = patient_ids(manifest, data), _files(manifest, recipe)
    events = read_events(list(map(EventFile.at, files)), recipe, set(patients))
    if files and not len(events.columns["code"]):
        raise InputError(
            f"{manifest.events}: expected events of the patients in "
            f"{manifest.table.attrs['source']} (such as {some(patients.unique(), 2)}), found "
            f"only others ({some(sorted(events.strangers), 2) or 'none'}). Check data.patient."
        )
    events = replace(events, parents={**events.parents, **parents})
    return join_events(manifest.table, patients, manifest.column(data.bag), events, recipe)


def patient_ids(manifest: Manifest, data: Data) -> pd.Series:
    """As the events have them."""
    names = (data.patient_column, data.case, "patient")
    ids = next((own for name in names if (own := manifest.column(name)) is not None), None)
    if ids is None and manifest.events:
        raise InputError(
            f"{manifest.table.attrs['source']}: expected a column `{next(filter(None, names))}` to "
            f"find each row's events by, found {some(list(manifest.table), 12)}. Add it."
        )
    return pd.Series("", manifest.table.index, str) if ids is None else ids


def _files(manifest: Manifest, recipe: RecordRecipe) -> list[Path]:
    return event_files(manifest.events) if recipe.events and manifest.events else []


def untimely(joined: Joined, manifest: Manifest, recipe: RecordRecipe) -> pd.Series:
    """Why a row cannot be used, if it cannot."""
    pictured = (manifest.images != "").to_numpy() & bool(recipe.taken)
    reasons = {
        NO_TIME: joined.timeless,
        TOO_LATE: joined.taken < 0,
        "an image with no time": pictured & np.isnan(joined.taken),
    }
    return pd.Series(
        np.select(list(reasons.values()), list(reasons), ""), manifest.table.index, str
    )


def event_columns(histories: Sequence[History], names: Sequence[str]) -> dict[str, list[str]]:
    """For each name such as `events:Gender`, the last value that each history has of that code."""
    columns = {}
    for name in filter(is_from_events, names):
        key, codes = column_key(name.partition(":")[2]), histories[0].book.names
        parts = [code.partition("/") for code in codes]
        words = {
            n: word.strip("/") for n, (head, _, word) in enumerate(parts) if column_key(head) == key
        }
        wanted = np.isin(np.arange(len(codes)), list(words))
        lasts = (own.events[wanted[own.events["code"]]][-1:].tolist() for own in histories)
        columns[name] = [
            words[own[0][0]] or f"{own[0][2]:g}".replace("nan", "yes") if own else ""
            for own in lasts
        ]
    return columns


def record_rows(manifest: Manifest, data: Data, kind: type[Kind], cache: Cache) -> Recorded:
    recipe = data.record_recipe(kind)
    if recipe is None:
        return Recorded(pd.DataFrame("", manifest.table.index, OWN_COLUMNS, str), b"", {})
    hierarchy = _hierarchy(manifest.hierarchy) if manifest.hierarchy else {}
    files = [str(own) for own in _files(manifest, recipe)]
    root = manifest.events or manifest.root
    names = [own.removeprefix(f"{root.parent}/") for own in files]
    digests = digest_sources(root.parent, names, cache, "event files")
    table = pd.util.hash_pandas_object(manifest.table.assign(**{"\n": manifest.images})).tolist()
    settings = data.model_dump(exclude={"manifest", "root", "events", "hierarchy"})
    key = sha256_json(
        [_METHOD, asdict(recipe), settings, names, digests, hierarchy, table, list(manifest.table)]
    )
    path = cache.folder / CACHED
    with suppress(OSError, KeyError, BadZipFile), ZipFile(path) as kept:  # it only saves time
        rows = pd.read_parquet(io.BytesIO(kept.read(key)))
        return Recorded(rows, kept.read("records"), json.loads(kept.read("counts")))
    found = _record(manifest, data, kind, recipe, hierarchy)
    if cache.writable and cache.folder.parent.is_dir():
        with ZipFile(content := io.BytesIO(), "w") as kept:
            kept.writestr(key, found.rows.to_parquet())
            kept.writestr("records", found.packed)
            kept.writestr("counts", json.dumps(found.counts))
        with suppress(OSError):
            write_bytes(path, content.getvalue())
    return found


def _record(
    manifest: Manifest, data: Data, kind: type[Kind], recipe: RecordRecipe, parents: Json
) -> Recorded:
    joined = join_manifest(manifest, data, recipe, parents)
    histories, rules = joined.histories, data.target_rules
    digests, columns = (
        [own.digest() for own in histories],
        event_columns(histories, data.group_columns),
    )
    for name, cells in columns.items():
        if not any(cells):
            known = sorted({own.partition("/")[0] for own in histories[0].book.names[1:]})
            raise InputError(
                f"params.yaml: `{name}`: no event by the prediction time has that code. There are "
                f"{some(known, 12)}."
            )
    rows = {
        "record": digests,
        "taken": [f"{hours:.6g}".replace("nan", "") for hours in joined.taken],
        "untimely": untimely(joined, manifest, recipe),
        "label": kind.cells_from(joined.later(), rules) if kind.foresees else "",
    }
    records = Records(
        joined.recipe, dict(zip(digests, histories, strict=True)), histories[0].book
    ).only(digests)
    table = pd.DataFrame(rows | columns, manifest.table.index, dtype=str)
    return Recorded(table, pack(records), joined.doubts)


def _hierarchy(path: Path) -> dict[str, str]:
    table = read_table(path, ["code", "parent"])
    code, parent = (find_column(table, name) for name in ("code", "parent"))
    if not (code and parent):
        raise InputError(
            f"{path}: expected the columns `code` and `parent`, found {some(list(table), 12)}. "
            "Rename them."
        )
    table = table[table[parent] != ""].sort_values(parent, ascending=False)
    return dict(zip(table[code], table[parent], strict=True))
