"""Retrieval with a published model: images for a text, or reports for an image."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from vitrail.data.delivery import is_manifest, open_manifest
from vitrail.data.manifest import Manifest, own_manifest
from vitrail.data.reports import read_reports
from vitrail.errors import InputError
from vitrail.files import Json, sha256_json, write_bytes
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.code import code_version
from vitrail.project.layout import Project
from vitrail.steps.prepare import own_inventory
from vitrail.steps.use import chosen, open_input, open_predictor

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor
    from vitrail.serving.batch import ScoredBatch


def search(
    project: Project,
    texts: Sequence[str] | None,
    image: Path | None,
    among: Path | None,
    top: int,
    model: str,
) -> Json:
    from vitrail.serving.batch import score_files

    if top < 1 or not all(own.strip() for own in texts or ()):
        raise InputError("Expected words in --text, and a --top of 1 or more.")
    version, identity = chosen(project, model)
    predictor = open_predictor(project, identity)
    note_access(project, "search", required=False, version=version)
    source, reports = image or among, _reports(project, among) if image else None
    texts = list(texts or []) if reports is None else reports.tolist()
    predictor, text_places = predictor.matching(texts)
    if source:
        batch = score_files(predictor, open_input(project, source, predictor.bundle))
    else:
        batch = _own_images(project, predictor, identity)
    scores = np.stack(batch.results.place.tolist()) @ text_places.T
    queries, found, table = (
        (batch.inputs, texts, scores) if image else (texts, batch.inputs, scores.T)
    )
    rows = (batch.results if reports is None else reports).index.tolist()
    return {
        "model": version,
        "queries": [
            {
                "query": query,
                "matches": [
                    {"match": found[n], "row": rows[n], "score": float(own[n])}
                    for n in np.argsort(-own, kind="stable")[:top]
                ],
            }
            for query, own in zip(queries, table, strict=True)
        ],
        "unreadable": batch.unreadable,
        "synthetic": predictor.bundle.origin["synthetic"],
    }


def _own_images(project: Project, predictor: "Predictor", identity: str) -> "ScoredBatch":
    """Each is encoded once. The cache is in the data area, and a withdrawal deletes it."""
    from vitrail.serving.batch import ScoredBatch, Scores, cases_in, score_cases

    (manifest, rows), path = _own(project), project.cache / "places.parquet"
    cases = cases_in(manifest, predictor.bundle)
    sources = dict(zip(manifest.images, rows.source[manifest.table.index], strict=True))
    basis = [identity, code_version()]
    keys = pd.Series(
        {row: sha256_json([*basis, *map(sources.get, own)]) for row, own in cases.items()}
    )
    known = {}
    with suppress(OSError, ValueError):  # a lost or damaged cache only costs time
        known = pd.read_parquet(path).place.to_dict()
    before = set(known)
    new = score_cases(
        predictor, manifest.root, {r: cases[r] for r in cases if keys[r] not in known}
    )
    if new.tables:
        known |= zip(keys[list(new.traits)], new.tables[0].place, strict=True)
    keys = keys[keys.isin(known)]
    places = pd.DataFrame({"place": [known[key] for key in keys]}, keys.to_numpy())
    if set(keys) != before and project.artifact(".gitignore").exists():  # so git ignores it
        with suppress(OSError):  # a project that may only be read can be searched too
            write_bytes(path, places.to_parquet())
    whole = Scores((places, places), {row: {} for row in keys.index}, new.unreadable)
    return ScoredBatch.of([whole], manifest.root, cases)


def _own(project: Project) -> tuple[Manifest, pd.DataFrame]:
    """The project's images and reports, less those excluded, without consent or withdrawn."""
    config = load_config(project.params)
    rows = own_inventory(project, config.data, config.kind, keep=False).rows
    return own_manifest(config.data, project.root).select(rows.index[rows.source != ""]), rows


def _reports(project: Project, among: Path | None) -> pd.Series:
    if among is None:
        texts = _own(project)[1].text
    elif is_manifest(among):
        data = load_config(project.params).data
        texts = read_reports(open_manifest(among, data, project.root), data)
    else:
        raise InputError(f"--among {among}: expected a manifest with reports. Give one.")
    if not len(texts := texts[texts != ""].drop_duplicates()):
        raise InputError("Expected reports to search among, found none. Check data.text.")
    return texts
