"""Score many source files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd

from vitrail.data.decode import Unreadable, decode, read_source
from vitrail.data.manifest import Manifest
from vitrail.data.measures import measure
from vitrail.data.parallel import map_files
from vitrail.errors import InputError
from vitrail.models.predictor import Predictor
from vitrail.text import some


@dataclass(frozen=True)
class ScoredBatch:
    """The tables have the manifest's index, less the files that could not be read."""

    results: pd.DataFrame
    measures: pd.DataFrame
    unreadable: list[str]  # each file, with why


def score_files(predictor: Predictor, manifest: Manifest) -> ScoredBatch:
    measures: dict[int, dict[str, float]] = {}
    unreadable: list[str] = []

    def load(name: str) -> tuple[Any, dict[str, float]] | str:
        if not name:
            return "a row that names no image"
        try:
            image = decode(read_source(manifest.root / name), predictor.bundle.decoding)
            if image.is_volume:
                raise Unreadable(f"has {len(image.pixels)} frames, and this model takes one")
        except Unreadable as error:
            return f"{manifest.root / name}: {error}"
        return predictor.preprocessing.to_square(image), measure(image)

    def squares() -> Iterator[Any]:
        loaded = map_files("scoring", load, manifest.images.tolist())
        for row, outcome in zip(manifest.images.index, loaded, strict=True):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                square, measures[row] = outcome
                yield square

    readable = squares()
    if (first := next(readable, None)) is None:
        raise InputError(f"No image could be read. {some(unreadable, 3)}.")
    results = predictor.score_squares(chain([first], readable)).set_axis(list(measures))
    return ScoredBatch(results, pd.DataFrame.from_dict(measures, orient="index"), unreadable)
