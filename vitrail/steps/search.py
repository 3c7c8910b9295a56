"""Retrieval with a published model: images for a text, or reports for an image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from vitrail.data.delivery import is_manifest, open_manifest
from vitrail.data.manifest import Manifest, own_manifest
from vitrail.data.reports import read_reports
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.steps.prepare import own_inventory
from vitrail.steps.use import open_input, open_predictor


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
    ledger = read_ledger(project)
    version = ledger.require_kept(ledger.resolve(model))
    predictor = open_predictor(project, ledger.identity(version))
    note_access(project, "search", required=False, version=version)
    source, reports = image or among, _reports(project, among) if image else None
    images = open_input(project, source, predictor.bundle) if source else _own(project)[0]
    texts = list(texts or []) if reports is None else reports.tolist()
    batch = score_files(predictor.matching(texts), images)
    scores = np.stack(batch.results.matches.tolist())
    queries, found, table = (
        (batch.inputs, texts, scores) if image else (texts, batch.inputs, scores.T)
    )
    rows = batch.results.index if reports is None else reports.index
    return {
        "model": version,
        "queries": [
            {
                "query": query,
                "matches": [
                    {"match": found[n], "row": rows.tolist()[n], "score": float(own[n])}
                    for n in np.argsort(-own, kind="stable")[:top]
                ],
            }
            for query, own in zip(queries, table, strict=True)
        ],
        "unreadable": batch.unreadable,
        "synthetic": predictor.bundle.origin["synthetic"],
    }


def _own(project: Project) -> tuple[Manifest, pd.Series]:
    """The project's images and reports, less those excluded, without consent or withdrawn."""
    config = load_config(project.params)
    rows = own_inventory(project, config.data, config.kind, keep=False).rows
    return own_manifest(config.data, project.root).select(rows.index[rows.source != ""]), rows.text


def _reports(project: Project, among: Path | None) -> pd.Series:
    if among is None:
        texts = _own(project)[1]
    elif is_manifest(among):
        data = load_config(project.params).data
        texts = read_reports(open_manifest(among, data, project.root), data)
    else:
        raise InputError(f"--among {among}: expected a manifest with reports. Give one.")
    if not len(texts := texts[texts != ""].drop_duplicates()):
        raise InputError("Expected reports to search among, found none. Check data.text.")
    return texts
