"""Score many source files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import pandas as pd

from vitrail.data.decode import Unreadable, read_source
from vitrail.data.manifest import Manifest
from vitrail.data.parallel import map_files
from vitrail.errors import InputError
from vitrail.files import Json, new_folder
from vitrail.models.predictor import Predictor
from vitrail.models.preprocessing import Frames
from vitrail.serving.reading import read_case
from vitrail.text import some


@dataclass(frozen=True)
class ScoredBatch:
    """The tables are indexed by each case's first row, and lack cases that could not be read."""

    results: pd.DataFrame
    places: pd.DataFrame  # among the embeddings
    traits: list[Json]  # of the images, if asked for
    inputs: list[str]
    unreadable: list[str]  # each file, with why


def score_and_explain(predictor: Predictor, manifest: Manifest, folder: Path) -> ScoredBatch:
    """The results also name each case's heat map in `folder`, and the class that it is about."""
    from vitrail.models.explain import Explainer
    from vitrail.models.heat_map import draw

    explainer = Explainer(predictor)
    rows: list[dict[str, str]] = []
    with new_folder(folder) as scratch:

        def explain(case: list[Frames]) -> None:
            explanation, name = explainer.explain(case), f"map-{len(rows) + 1}.png"
            (scratch / name).write_bytes(draw(explanation, ".png"))
            rows.append({"explanation": str(folder / name), "explained": explanation.about})

        batch = score_files(predictor, manifest, each=explain)
    return replace(batch, results=batch.results.join(pd.DataFrame(rows, batch.results.index)))


def score_files(
    predictor: Predictor,
    manifest: Manifest,
    measured: bool = False,
    each: Callable[[list[Frames]], None] = lambda case: None,
) -> ScoredBatch:
    cases = _cases(predictor, manifest)
    traits: dict[object, Json] = {}
    unreadable: list[str] = []

    def load(names: list[str]) -> tuple[list[Frames], Json] | str:
        if not all(names):
            return "a row that names no image"
        opened: list[Path] = []

        def sources() -> Iterator[list[bytes]]:
            for name in names:
                opened.append(manifest.root / name)
                yield read_source(opened[-1])

        try:
            return read_case(predictor, sources(), measured)
        except Unreadable as error:  # the rest of a bag could look falsely clear
            return f"{opened[-1]}: {error}"

    def readable() -> Iterator[list[Frames]]:
        outcomes = map_files("scoring", load, list(cases.values()))
        for row, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                frames, traits[row] = outcome
                each(frames)
                yield frames

    stream = readable()
    if (first := next(stream, None)) is None:
        raise InputError(f"No image could be read. {some(unreadable, 3)}.")
    results, places = predictor.examine(chain([first], stream))
    inputs = ["|".join(str(manifest.root / name) for name in cases[row]) for row in traits]
    return ScoredBatch(
        results.set_axis(list(traits)), places, [*traits.values()], inputs, unreadable
    )


def _cases(predictor: Predictor, manifest: Manifest) -> dict[object, list[str]]:
    column, images = predictor.preprocessing.bag_column, manifest.images
    if column is None:
        return {row: [image] for row, image in images.items()}
    if (bags := manifest.column(column)) is None:
        raise InputError(
            f"This model scores all images with the same `{column}` together. Give it a manifest "
            "that has that column."
        )
    first_rows: dict[str, object] = {}
    cases: dict[object, list[str]] = {}
    for (row, image), bag in zip(images.items(), bags.tolist(), strict=True):
        cases.setdefault(first_rows.setdefault(bag, row) if bag else row, []).append(image)
    return cases
