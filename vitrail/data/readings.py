"""Decode and measure sources, and search them for copies. Nothing known is done again."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vitrail.data.copies import find_copies
from vitrail.data.decode import Unreadable, decode, read_source
from vitrail.data.digests import source_digest
from vitrail.data.measures import MEASURES, measure
from vitrail.data.parallel import map_files
from vitrail.data.store import THUMBNAIL, Readings, StoreWriter, content_of, describe
from vitrail.data.thumbnail import thumbnail
from vitrail.errors import VitrailError
from vitrail.files import Json, sha256_json
from vitrail.imaging.image import DecodeRecipe

_ANALYSIS = 2  # raise it with any change to the measures, the thumbnail or the search for copies
_UNREAD: Json = dict.fromkeys(["source", "problem", "pixels", "shard", "modality", "dtype"], "") | {
    **dict.fromkeys(["shape", "native_shape", "spacing_mm", "affine"]),
    **dict.fromkeys(MEASURES, np.nan),
    "offset": 0,
    "coils": 0,
    "synthetic": False,
    "header": "{}",
    "method": "",
}


def method_of(recipe: DecodeRecipe) -> str:
    return sha256_json([asdict(recipe), _ANALYSIS])[:16]


def take_readings(
    paths: Mapping[str, Path],
    recipe: DecodeRecipe,
    known: Readings | None = None,
    writer: StoreWriter | None = None,
    mapper: Callable[..., Iterator[Any]] | None = None,
) -> Readings:
    """Read `paths`, which are keyed by source digest.

    With a `writer`, the result is the store's next content. Without, it also has all of `known`,
    so that a delivery's copies of earlier images are found.
    """
    cv2.setNumThreads(0)  # files are spread over the cores already
    sources = sorted({*paths, *(known.arrays.index if known and not writer else [])})
    places = {source: place for place, source in enumerate(sources)}
    thumbnails, rows = np.zeros(len(sources), THUMBNAIL), {}
    if known:
        for (source, row), small in zip(
            known.arrays.to_dict("index").items(), known.thumbnails, strict=True
        ):
            if source in places:
                rows[source], thumbnails[places[source]] = row | {"source": source}, small
    needed, unread = [s for s in sources if s not in rows], _UNREAD | {"method": method_of(recipe)}
    read = partial(_read, recipe, bool(writer))
    outcomes = (mapper or map_files)("decoding", read, [(s, paths[s]) for s in needed])
    for source, (facts, pixels, small) in zip(needed, outcomes, strict=True):
        row = rows[source] = unread | facts | {"source": source}
        if small:
            thumbnails[places[source]] = np.frombuffer(small, THUMBNAIL)[0]
            if writer:
                writer.add(pixels, small, row)
    if writer:
        if known:
            writer.carry_over(known.arrays, rows)
        writer.flush()
    arrays = pd.DataFrame([rows[source] for source in sources] or [unread])[: len(sources)]
    arrays = arrays.set_index("source").sort_index(axis=1)
    return Readings(arrays, thumbnails, _pairs(arrays, thumbnails, known))


def _read(recipe: DecodeRecipe, keep: bool, item: tuple[str, Path]) -> tuple[Json, bytes, bytes]:
    """What is known of a source, its pixels if they are to be kept, and its thumbnail."""
    source, path = item
    try:
        contents = read_source(path)
        if source_digest(hashlib.sha256(content).hexdigest() for content in contents) != source:
            raise VitrailError(f"{path} changed while it was being read. Run again.")
        image = decode(contents, recipe)
    except Unreadable as error:
        return {"problem": str(error)}, b"", b""
    pixels = content_of(image) if keep else b""
    return describe(image) | measure(image), pixels, thumbnail(image).tobytes()


def _pairs(arrays: pd.DataFrame, thumbnails: NDArray[Any], known: Readings | None) -> pd.DataFrame:
    readable = np.flatnonzero(arrays.pixels != "")
    distinct = pd.Series(readable, index=arrays.pixels.iloc[readable]).groupby(level=0).first()
    digests, new, kept = distinct.index, np.ones(len(distinct), dtype=bool), []
    if known:
        ends = known.pairs[["first", "second"]]
        whole = ends.isin(set(digests)).all(axis=1)
        # Copies may have been linked only through an image that has gone.
        new = ~digests.isin(known.arrays.pixels) | digests.isin(ends[~whole].stack())
        kept = [known.pairs[whole]]
    found = find_copies(thumbnails["grey"][distinct.to_numpy()], new)
    named = found.assign(**{end: digests[found[end].astype(int)] for end in ("first", "second")})
    pairs = pd.concat([*kept, named]).drop_duplicates(["first", "second"])
    types = {"first": str, "second": str, "similarity": float, "change": str}
    return pairs.astype(types).sort_values(["first", "second"], ignore_index=True)
