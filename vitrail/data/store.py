"""The decode-once store: immutable content-named shards, and Parquet indexes.

`arrays.parquet` has one row per source, `pairs.parquet` one per pair of near-duplicates, and
`cases.parquet` one per row of the manifest. `records.parquet` has the histories,
if a model reads any. The store holds no id, path or date, and does not depend on any model.
"""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.files import Json, read_record, sha256_file, sha256_json, write_bytes, write_record
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import DecodeRecipe, Image
from vitrail.kinds import restore_kind
from vitrail.kinds.base import Kind
from vitrail.records.history import History, Records
from vitrail.records.packing import RECORDS, pack, unpack

FORMAT = 1
SHARD_BYTES = 128 << 20
THUMBNAIL = np.dtype([("grey", "u1", (64, 64)), ("colour", "u1", (16, 16, 3))])
_ALIGNMENT = 8
_DETAILS = [field.name for field in fields(Image) if field.name not in ("pixels", "kspace")]


def group_column(name: str) -> str:
    """Prefixed, since a user's column may have any name."""
    return f"group:{name}"


def describe(image: Image) -> Json:
    """An image's columns in `arrays.parquet`."""
    details = {name: getattr(image, name) for name in _DETAILS}
    layout: Json = {"shape": image.pixels.shape, "dtype": image.pixels.dtype.str}
    layout |= {"coils": 0 if image.kspace is None else image.kspace.shape[1]}
    return details | layout | {"header": json.dumps(image.header), "pixels": image.digest()}


def content_of(image: Image) -> bytes:
    """As it lies in a shard: the pixels, then any k-space."""
    return image.pixels.tobytes() + (b"" if image.kspace is None else image.kspace.tobytes())


def _sizes(row: Mapping[str, Any]) -> tuple[int, int]:
    """In bytes, of those two parts."""
    measured = 8 * int(row["coils"]) * math.prod(row["native_shape"])
    return math.prod(row["shape"]) * np.dtype(row["dtype"]).itemsize, measured


def grid_of(row: Mapping[str, Any]) -> Grid:
    """That of the source file, from its row in `arrays.parquet`."""
    shape, native, spacing, affine = (
        _plain(row[k]) for k in ("shape", "native_shape", "spacing_mm", "affine")
    )
    return Grid(tuple(shape[:-1]), spacing, affine).resized(native)


@dataclass(frozen=True)
class Readings:
    """All that is known of some sources, short of their pixels."""

    arrays: pd.DataFrame  # by source; `problem` says why one could not be read
    thumbnails: NDArray[Any]  # one for each row of `arrays`
    pairs: pd.DataFrame  # `first` and `second` are digests of pixels

    def of(self, sources: Iterable[str]) -> tuple[pd.DataFrame, NDArray[Any]]:
        places = self.arrays.index.get_indexer(list(sources))
        return self.arrays.iloc[places], self.thumbnails[places]


@dataclass(frozen=True)
class Contents:
    """A data set as the checks see it. It may be a store's, or a delivery's in memory."""

    # case, patient, namesakes, target, source, pixels, copies, problem, supplied_side, bag,
    # synthesised, record, taken, text, groups, and the columns of `annotations`
    cases: pd.DataFrame
    kind: Kind
    attributes: list[str]
    bands: dict[str, list[float] | None]  # for every group column
    readings: Readings
    data_version: str
    records: Records | None

    @property
    def synthetic(self) -> bool:
        return bool(self.readings.arrays.synthetic.reindex(self.cases.source).any())


def data_version(cases: pd.DataFrame) -> str:
    """A hash over each patient's cases, so that no order and no key affects it."""
    content = cases.drop(columns=["case", "patient", "namesakes", "copies", "annotation", "named"])
    rows = zip(*(content[name].tolist() for name in content), strict=True)
    by_patient: dict[str, list[Any]] = {}
    for patient, row in zip(cases.patient.tolist(), rows, strict=True):
        by_patient.setdefault(patient, []).append(row)
    return sha256_json([list(content), sorted(map(sorted, by_patient.values()))])


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        record = read_record(folder / "store.json", FORMAT)
        self.recipe = DecodeRecipe(**record["recipe"])
        self.kind: Kind = restore_kind(record["kind"])
        self.data_version: str = record["data_version"]
        self.attributes: list[str] = record["attributes"]
        self.bands: dict[str, list[float] | None] = record["bands"]
        self.synthetic: bool = record["synthetic"]
        self._shards: dict[str, NDArray[np.uint8]] = {}

    @cached_property
    def arrays(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "arrays.parquet")

    @cached_property
    def cases(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "cases.parquet")

    def contents(self) -> Contents:
        readings, version = _readings(self.folder, self.arrays), self.data_version
        return Contents(
            self.cases, self.kind, self.attributes, self.bands, readings, version, self.records
        )

    @cached_property
    def records(self) -> Records | None:
        return unpack((self.folder / RECORDS).read_bytes()) if self.has_records else None

    @property
    def has_records(self) -> bool:
        return (self.folder / RECORDS).exists()

    def histories_of(self, cases: pd.DataFrame) -> list[History]:
        return histories_of(self.records, cases)

    def thumbnails(self, sources: Iterable[str]) -> NDArray[Any]:
        return _thumbnails(self.folder, self.arrays.loc[list(sources)])

    def inputs_of(self, cases: pd.DataFrame) -> list[list[Any]]:
        """For each case: its history, if there are any, and then the images of its `sources`."""
        mapped = self.images(cases.sources.explode().dropna())
        images = (islice(mapped, len(sources)) for sources in cases.sources)
        return list(with_histories(self.records, cases, images))

    def images(self, sources: Iterable[str]) -> Iterator[Image]:
        for row in self.arrays.loc[list(sources)].to_dict("records"):
            if (shard := row["shard"]) not in self._shards:
                self._shards[shard] = np.memmap(_shard_path(self.folder, shard), mode="r")
            pixels: Any = np.ndarray(row["shape"], row["dtype"], self._shards[shard], row["offset"])
            details = {name: _plain(row[name]) for name in _DETAILS}
            if row["coils"]:
                slices, *plane = row["native_shape"]
                place = self._shards[shard], row["offset"] + _sizes(row)[0]
                details["kspace"] = np.ndarray(
                    (slices, int(row["coils"]), *plane), np.complex64, *place
                )
            yield Image(pixels, **details | {"header": json.loads(row["header"])})


def histories_of(records: Records | None, cases: pd.DataFrame) -> list[History]:
    assert records
    pairs = zip(cases.record.tolist(), cases.times.tolist(), strict=True)
    return [replace(records.histories[name], taken=times) for name, times in pairs]


def with_histories(
    records: Records | None, cases: pd.DataFrame, images: Iterable[Iterable[Image]]
) -> Iterator[list[Any]]:
    histories = iter(histories_of(records, cases) if records else [])
    return ([*islice(histories, 1), *own] for own in images)


def _plain(value: Any) -> Any:
    """Parquet gives back a tuple as an array, with NaN for None."""
    if isinstance(value, np.ndarray):
        return tuple(None if item != item else item for item in value.tolist())
    return value


def _readings(folder: Path, arrays: pd.DataFrame) -> Readings:
    return Readings(arrays, _thumbnails(folder, arrays), pd.read_parquet(folder / "pairs.parquet"))


def _thumbnails(folder: Path, arrays: pd.DataFrame) -> NDArray[Any]:
    thumbnails = np.zeros(len(arrays), THUMBNAIL)
    size, offsets = THUMBNAIL.itemsize, arrays.offset.tolist()
    for shard, places in arrays.groupby("shard").indices.items():
        if shard:
            # Read, not mapped: a map would keep the pixels around each thumbnail in memory.
            with _shard_path(folder, shard).open("rb") as file:
                read = [os.pread(file.fileno(), size, offsets[at] - size) for at in places]
            thumbnails[places] = np.frombuffer(b"".join(read), THUMBNAIL)
    return thumbnails


def reusable(folder: Path, method: str) -> Readings | None:
    """What a store holds that was read by `method`, and lies in a shard that is intact."""
    if (folder / "store.json").exists():
        read_record(folder / "store.json", FORMAT)  # never overwrite a newer format
    try:
        old = pd.read_parquet(folder / "arrays.parquet", filters=[("method", "==", method)])
        paths = {name: _shard_path(folder, name) for name in old.shard.unique()}
        intact = [name for name, p in paths.items() if p.is_file() and sha256_file(p) == name]
        return _readings(folder, old[old.shard.isin(intact)])
    except (OSError, ValueError):
        return None


def known_cases(folder: Path) -> pd.DataFrame | None:
    try:
        return pd.read_parquet(folder / "cases.parquet")
    except (OSError, ValueError):
        return None


class StoreWriter:
    """Adds images to a store, and then replaces its indexes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._buffer = bytearray()
        self._buffered: list[Json] = []

    def add(self, pixels: bytes, thumbnail: bytes, row: Json) -> None:
        """Enters in `row` where the image lies, by the time of the next `flush`."""
        self._buffer += thumbnail
        row["offset"] = len(self._buffer)
        self._buffer += pixels
        self._buffer += bytes(-len(self._buffer) % _ALIGNMENT)
        self._buffered.append(row)
        if len(self._buffer) >= SHARD_BYTES:
            self.flush()

    def carry_over(self, before: pd.DataFrame, rows: dict[str, Json]) -> None:
        """Pack anew what shares a shard with an image that has gone, so that none of it stays."""
        holed = set(before.shard[~before.index.isin(rows)])
        for shard in sorted(holed):
            content = _shard_path(self.folder, shard).read_bytes()
            for row in filter(None, map(rows.get, before.index[before.shard == shard])):
                start = row["offset"]
                end = start + sum(_sizes(row))
                self.add(content[start:end], content[start - THUMBNAIL.itemsize : start], row)

    def flush(self) -> None:
        if self._buffered:
            name = hashlib.sha256(self._buffer).hexdigest()
            write_bytes(_shard_path(self.folder, name), self._buffer)
            for row in self._buffered:
                row["shard"] = name
        self._buffer, self._buffered = bytearray(), []

    def finish(self, contents: Contents, recipe: DecodeRecipe) -> None:
        arrays = contents.readings.arrays
        record = {
            "recipe": asdict(recipe),
            "kind": contents.kind.record(),
            "data_version": contents.data_version,
            "attributes": contents.attributes,
            "bands": contents.bands,
            "synthetic": contents.synthetic,
        }
        # An image in `arrays` is taken to have its pairs, so the two must never be out of step.
        (self.folder / "arrays.parquet").unlink(missing_ok=True)
        tables = {"pairs": contents.readings.pairs, "arrays": arrays, "cases": contents.cases}
        for name, table in tables.items():
            write_bytes(self.folder / f"{name}.parquet", table.to_parquet())
        (self.folder / RECORDS).unlink(missing_ok=True)
        if contents.records:
            write_bytes(self.folder / RECORDS, pack(contents.records.only(contents.cases.record)))
        write_record(self.folder / "store.json", FORMAT, record)
        live = {_shard_path(self.folder, name) for name in arrays.shard.unique()}
        for path in set((self.folder / "shards").glob("*")) - live:
            path.unlink()


def _shard_path(folder: Path, name: str) -> Path:
    return folder / "shards" / f"{name}.bin"
