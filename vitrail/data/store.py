"""The decode-once store: immutable content-named shards, and two Parquet indexes.

`arrays.parquet` has one row per source file, and `cases.parquet` one per row of the manifest.
The store holds no id, path or exact age, and does not depend on any model.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.data.image import MEASURES, DecodeRecipe, Image
from vitrail.files import Json, read_record, sha256_file, sha256_json, write_bytes, write_record
from vitrail.kinds import restore_kind
from vitrail.kinds.base import Kind

FORMAT = 1
SHARD_BYTES = 128 << 20
THUMBNAIL = np.dtype([("grey", "u1", (64, 64)), ("colour", "u1", (16, 16, 3))])
_ALIGNMENT = 8
_ARRAY_COLUMNS = [
    *("source", "recipe", "problem", "pixels", "shard", "offset", "shape", "dtype", "units"),
    *("native_shape", "spacing_mm", "modality", "synthetic", *MEASURES),
]


def group_column(name: str) -> str:
    """Prefixed, since a user's column may have any name."""
    return f"group:{name}"


@dataclass(frozen=True)
class Decoded:
    """One source file: its image with what was measured in it, or why it has none."""

    source: str
    image: Image | None
    facts: Json

    @classmethod
    def of(cls, source: str, image: Image) -> "Decoded":
        facts = {name: value for name, value in vars(image).items() if name != "pixels"}
        layout = {"shape": image.pixels.shape, "dtype": image.pixels.dtype.str}
        return cls(source, image, facts | layout | image.measure() | {"pixels": image.digest()})

    @classmethod
    def failed(cls, source: str, problem: str) -> "Decoded":
        return cls(source, None, {"problem": problem})


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        record = read_record(folder / "store.json", FORMAT)
        self.recipe = DecodeRecipe(**record["recipe"])
        self.kind: Kind = restore_kind(record["kind"])
        self.data_version: str = record["data_version"]
        self.attributes: list[str] = record["attributes"]
        self.bands: dict[str, list[float] | None] = record["bands"]  # for every group column
        self.synthetic: bool = record["synthetic"]
        self._shards: dict[str, NDArray[np.uint8]] = {}

    @cached_property
    def arrays(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "arrays.parquet").set_index("source")

    @cached_property
    def cases(self) -> pd.DataFrame:
        """case, patient, namesakes, target, source, pixels, supplied_side, and the groups."""
        return pd.read_parquet(self.folder / "cases.parquet")

    def images(self, sources: Iterable[str]) -> Iterator[Image]:
        for row in self.arrays.loc[list(sources)].itertuples():
            if row.shard not in self._shards:
                self._shards[row.shard] = np.memmap(_shard_path(self.folder, row.shard), mode="r")
            yield Image(
                pixels=np.ndarray(row.shape, row.dtype, self._shards[row.shard], row.offset),
                units=row.units,
                native_shape=tuple(row.native_shape.tolist()),
                spacing_mm=None if row.spacing_mm is None else tuple(row.spacing_mm.tolist()),
                modality=row.modality,
                synthetic=row.synthetic,
            )


class StoreWriter:
    """Brings a store up to date, keeping every array that is still right."""

    def __init__(self, folder: Path, recipe: DecodeRecipe, sources: set[str]) -> None:
        self.folder, self.recipe = folder, recipe
        self._recipe_digest = sha256_json(asdict(recipe))[:16]
        if (folder / "store.json").exists():
            read_record(folder / "store.json", FORMAT)  # never overwrite a newer format
        self._rows = self._reusable(sources)
        self.needed = sorted(sources - {row["source"] for row in self._rows})
        self._buffer = bytearray()
        self._buffered: list[Json] = []

    def _reusable(self, sources: set[str]) -> list[Json]:
        try:
            old = pd.read_parquet(self.folder / "arrays.parquet")
        except (OSError, ValueError):
            return []
        old = old[old.source.isin(sources) & (old.recipe == self._recipe_digest)]
        paths = {name: _shard_path(self.folder, name) for name in old.shard.unique()}
        intact = [name for name, p in paths.items() if p.is_file() and sha256_file(p) == name]
        return list(old[old.shard.isin(intact)].to_dict("records"))

    def add(self, decoded: Decoded) -> None:
        row: dict[str, Any] = dict.fromkeys(_ARRAY_COLUMNS)
        row |= {"problem": "", "pixels": "", "shard": "", "offset": 0, "synthetic": False}
        row |= decoded.facts | {"source": decoded.source, "recipe": self._recipe_digest}
        self._rows.append(row)
        if decoded.image is not None:
            row["offset"] = len(self._buffer)
            self._buffer += decoded.image.pixels.tobytes()
            self._buffer += bytes(-len(self._buffer) % _ALIGNMENT)
            self._buffered.append(row)
            if len(self._buffer) >= SHARD_BYTES:
                self._seal()

    def _seal(self) -> None:
        name = hashlib.sha256(self._buffer).hexdigest()
        write_bytes(_shard_path(self.folder, name), bytes(self._buffer))
        for row in self._buffered:
            row["shard"] = name
        self._buffer, self._buffered = bytearray(), []

    def finish(
        self,
        cases: pd.DataFrame,
        kind: Kind,
        attributes: list[str],
        bands: dict[str, list[float] | None],
    ) -> None:
        if self._buffered:
            self._seal()
        arrays = pd.DataFrame(self._rows, columns=_ARRAY_COLUMNS)
        arrays = arrays.sort_values("source", ignore_index=True)
        pixels = cases.source.map(arrays.set_index("source").pixels).fillna("").astype(str)
        # Ordered by content, so that neither the manifest's order nor the key affects a result.
        keyed = ["case", "patient", "namesakes"]
        content = ["pixels", "source", *cases.columns.drop([*keyed, "source"])]
        cases = cases.assign(pixels=pixels).sort_values([*content, "case"], ignore_index=True)
        identity = cases[content].assign(patient=pd.factorize(cases.patient)[0])
        record = {
            "recipe": asdict(self.recipe),
            "kind": kind.record(),
            "data_version": sha256_json(identity.to_dict("list")),
            "attributes": attributes,
            "bands": bands,
            "synthetic": bool(arrays.synthetic.any()),
        }
        write_bytes(self.folder / "arrays.parquet", arrays.to_parquet())
        write_bytes(self.folder / "cases.parquet", cases.to_parquet())
        write_record(self.folder / "store.json", FORMAT, record)
        live = {_shard_path(self.folder, name) for name in arrays.shard.unique()}
        for path in set((self.folder / "shards").glob("*")) - live:
            path.unlink()


def _shard_path(folder: Path, name: str) -> Path:
    return folder / "shards" / f"{name}.bin"
