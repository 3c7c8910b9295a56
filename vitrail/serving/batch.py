"""Score many source files."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vitrail.data.decode import Unreadable, read_source
from vitrail.data.encode import encode
from vitrail.data.manifest import Manifest, present
from vitrail.data.parallel import map_files
from vitrail.data.recording import NO_TIME, TOO_LATE
from vitrail.errors import InputError
from vitrail.files import Json, new_folder
from vitrail.models.bundle import Bundle
from vitrail.models.predictor import Predictor, Products
from vitrail.records.history import History
from vitrail.serving.reading import read_case
from vitrail.text import counted, some

Cases = Mapping[object, list[str]]  # by its first row, each case's files


@dataclass(frozen=True)
class Scores:
    """Of some cases, which may all have been unreadable."""

    tables: tuple[pd.DataFrame, pd.DataFrame] | None  # results and places
    traits: dict[object, Json]
    unreadable: list[str]


@dataclass(frozen=True)
class ScoredBatch:
    """`results` is indexed by each case's first row. It lacks cases that could not be read."""

    results: pd.DataFrame
    places: pd.DataFrame  # among the embeddings
    traits: list[Json]  # of the images, if asked for
    inputs: list[str]
    unreadable: list[str]  # each file, with why

    @classmethod
    def of(
        cls, parts: Sequence[Scores], root: Path, cases: Cases, names: Any = None
    ) -> "ScoredBatch":
        """`names` has, by row, what stands for a case that has no image."""
        unreadable = [why for part in parts for why in part.unreadable]
        if not (traits := {row: own for part in parts for row, own in part.traits.items()}):
            raise InputError(f"No case could be read. {some(unreadable, 3)}.")
        results, places = map(
            pd.concat, zip(*(part.tables for part in parts if part.tables), strict=True)
        )
        inputs = ["|".join(str(root / name) for name in cases[row]) or names[row] for row in traits]
        return cls(results.set_axis(list(traits)), places, [*traits.values()], inputs, unreadable)

    def lacking(self) -> list[str]:
        counts = Counter(
            what for own in self.results.get("lacks", []) for what in own.split("|") if what
        )
        return [
            f"Scored without {what}: {counted(n, 'case')}. See `lacks`."
            for what, n in counts.items()
        ]


@dataclass(frozen=True)
class Saving:
    """Where predictions that are files go."""

    folder: Path
    stems: Mapping[object, str]  # by case
    model: str
    as_nifti: bool

    def save(self, row: object, products: Products, paths: Sequence[Path]) -> str:
        """Returns the files' names."""
        files = encode(products(), [read_source(path) for path in paths], self.model, self.as_nifti)
        for end, content in files.items():
            (path := self.folder / f"{self.stems[row]}{end}").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(content)
        return "|".join(self.stems[row] + end for end in files)


def score_and_explain(
    predictor: Predictor, manifest: Manifest, folder: Path, saving: Saving | None
) -> ScoredBatch:
    """The results also name each case's picture in `folder`, and the class that it is about."""
    rows: list[dict[str, str]] = []
    with new_folder(folder) as scratch:

        def explain(case: Any) -> None:
            (about, picture), name = predictor.picture(case, ".png"), f"map-{len(rows) + 1}.png"
            (scratch / name).write_bytes(picture)
            rows.append({"explanation": str(folder / name), "explained": about})

        batch = score_files(predictor, manifest, each=explain, saving=saving)
    return replace(batch, results=batch.results.join(pd.DataFrame(rows, batch.results.index)))


def score_files(
    predictor: Predictor,
    manifest: Manifest,
    measured: bool = False,
    each: Callable[[Any], None] = lambda case: None,
    saving: Saving | None = None,
) -> ScoredBatch:
    if manifest.records is None:
        cases = cases_in(manifest, predictor.bundle)
        scores = score_cases(predictor, manifest.root, cases, measured, each, saving=saving)
        return ScoredBatch.of([scores], manifest.root, cases)
    cases, histories, left_out = _with_histories(manifest, predictor.bundle)
    scores = score_cases(predictor, manifest.root, cases, measured, each, histories=histories)
    return ScoredBatch.of(
        [Scores(None, {}, left_out), scores], manifest.root, cases, manifest.records.name
    )


def _with_histories(
    manifest: Manifest, bundle: Bundle
) -> tuple[Cases, dict[object, History], list[str]]:
    """The images that count and the history of each case, and why any case has no prediction."""
    assert manifest.records is not None
    assert bundle.records
    own = manifest.records.loc[manifest.table.index].assign(image=manifest.images)
    optional = bundle.records.events or bundle.records.inputs
    own["counts"] = (
        (own.image != "")
        & (own.untimely == "")
        & (np.array(list(present(manifest))) | (not optional))
    )
    rows = dict(zip(own.index, own.itertuples(), strict=True))
    cases, histories, left_out = {}, {}, []
    for first, members in _bags(
        manifest, bundle.bag_column if any(manifest.images) else None
    ).items():
        used, history = [rows[n] for n in members if rows[n].counts], rows[first].history
        if all(rows[n].untimely in (NO_TIME, TOO_LATE) for n in members) or not (used or optional):
            left_out.append(f"row {first}: {rows[first].untimely or 'it names no image'}")
        else:
            cases[first] = [row.image for row in used]
            histories[first] = replace(history, taken=[row.taken for row in used])
    return cases, histories, left_out


def score_cases(
    predictor: Predictor,
    root: Path,
    cases: Cases,
    measured: bool = False,
    each: Callable[[Any], None] = lambda case: None,
    mapper: Callable[..., Iterator[Any]] = map_files,
    saving: Saving | None = None,
    histories: Mapping[object, History] = {},
) -> Scores:
    traits: dict[object, Json] = {}
    unreadable: list[str] = []
    outputs: list[str] = []

    def load(row: object) -> tuple[Any, Json] | str:
        if not all(names := cases[row]):
            return "a row that names no image"
        opened: list[Path] = []

        def sources() -> Iterator[list[bytes]]:
            for name in names:
                opened.append(root / name)
                yield read_source(opened[-1])

        try:
            return read_case(predictor, sources(), measured, histories.get(row))
        except Unreadable as error:  # the rest of a bag could look falsely clear
            return f"{opened[-1]}: {error}"

    def readable() -> Iterator[Any]:
        outcomes = mapper("scoring", load, list(cases))
        for row, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, str):
                unreadable.append(outcome)
            else:
                case, traits[row] = outcome
                each(case)
                yield case

    def deliver(products: Products) -> None:
        assert saving
        row = next(reversed(traits))
        paths = [root / name for name in cases[row]]
        outputs.append(saving.save(row, products, paths))

    stream = readable()
    if (first := next(stream, None)) is None:
        return Scores(None, traits, unreadable)
    results, places = predictor.examine(chain([first], stream), deliver if saving else None)
    return Scores(
        (results.assign(output=outputs) if saving else results, places), traits, unreadable
    )


def cases_in(manifest: Manifest, bundle: Bundle) -> Cases:
    images, column = manifest.images, bundle.bag_column
    if column is None:
        others: Any = [manifest.column(role) for role in bundle.kind.roles[1:]]
        return {
            row: list(own) for row, *own in zip(images.index, images.tolist(), *others, strict=True)
        }
    names = images.to_dict()
    return {first: [names[row] for row in rows] for first, rows in _bags(manifest, column).items()}


def _bags(manifest: Manifest, column: str | None) -> dict[object, list[object]]:
    """By its first row, each case's rows."""
    if column is None:
        return {row: [row] for row in manifest.table.index}
    if (bags := manifest.column(column)) is None:
        raise InputError(
            f"This model scores all images with the same `{column}` together. Give it a manifest "
            "that has that column."
        )
    first_rows: dict[str, object] = {}
    cases: dict[object, list[object]] = {}
    for row, bag in bags.items():
        cases.setdefault(first_rows.setdefault(bag, row) if bag else row, []).append(row)
    return cases
