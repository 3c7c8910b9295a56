"""Test sets from elsewhere, laid out like the project's own export."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from vitrail.data.annotations import MISALIGNED
from vitrail.data.bags import one_row_each
from vitrail.data.buckets import located
from vitrail.data.delivery import open_delivery
from vitrail.data.digests import Cache
from vitrail.data.inventory import take_inventory
from vitrail.data.split import linked
from vitrail.data.store import with_histories
from vitrail.errors import InputError
from vitrail.files import Json, json_bytes, sha256_json
from vitrail.problem.config import Config
from vitrail.project.layout import Project
from vitrail.project.sides import read_sides
from vitrail.release.ledger import read_ledger
from vitrail.release.registry import PIN_FORMAT
from vitrail.stats.estimates import Engine, Estimate
from vitrail.steps.delivery import receive
from vitrail.steps.prepare import kept_out

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor


def _paths(project: Project, sets: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    for name, place in sets.items():
        if not (path := located(place, project.root)).exists():
            raise InputError(
                f"params.yaml: evaluation.external.{name}: expected a manifest or a folder at "
                f"{path}, found none. Check the path."
            )
        yield name, path


def external_pin(project: Project, config: Config) -> bytes:
    """Their files are no DVC dependency, so `evaluate` depends on these digests of them."""
    digests = {}
    for name, path in _paths(project, config.evaluation.external):
        cache = Cache(project.cache / f"external-{sha256_json(name)[:8]}")
        manifest = open_delivery(path, config.data, project.root)
        inventory = take_inventory(manifest, config.data, config.kind, cache, kept_out(project))
        if config.data.has_images and not inventory.has_images:
            raise InputError(
                f"params.yaml: evaluation.external.{name}: expected its images beside {path}, as "
                "data.image says, and found none. Put them there."
            )
        digests[name] = hashlib.sha256(inventory.files()["rows.parquet"]).hexdigest()
    # An evaluation that lacked a site is no result to keep.
    lacking = config.federation and sum(
        bool(e.get("absent")) for e in read_ledger(project).events("scored")
    )
    return json_bytes({"format": PIN_FORMAT, "sets": digests, "lacking": lacking})


def evaluate_elsewhere(
    project: Project, sets: Mapping[str, str], predictor: "Predictor"
) -> tuple[list[Estimate], dict[str, Json]]:
    """The estimates, and for each set how many cases were used and left out."""
    estimates, counts, kind = [], {}, predictor.bundle.kind
    for name, path in _paths(project, sets):
        export = receive(project, path).export
        if not kind.can_be_tested_on(export.contents.kind):
            raise InputError(
                f"{path}: expected only the classes that the model knows, found others. Map or "
                "blank them with data.label_map."
            )
        cases, readings = export.contents.cases, export.contents.readings
        learnt = {key for key, side in read_sides(project).items() if side != "test"}
        pixels = pd.Series(sorted(learnt), dtype=str)
        copies = linked(
            pd.concat([cases.pixels, pixels], ignore_index=True),
            readings.pairs["first"],
            readings.pairs["second"],
        )
        copied = copies[: len(cases)].isin(copies[len(cases) :])
        if count := int((cases.problem == MISALIGNED).sum()):
            raise InputError(
                f"{path}: expected each label on its image's grid, found {count:,} that are not. "
                f"See `vitrail audit --input`."
            )
        reasons = {
            "unreadable or missing": cases.problem != "",
            "synthesised": cases.synthesised != "",
            "no label or patient": (cases.target == "") | (cases.patient == ""),
            "the patient's id is among those trained on": cases.namesakes.isin(learnt),
            "the patient has a copy of an image trained on": copied.groupby(
                cases.namesakes
            ).transform("any"),
        }
        why = pd.DataFrame(reasons)
        left_out = why[why.any(axis=1)].idxmax(axis=1).value_counts().to_dict()
        if not len(used := one_row_each(cases[~why.any(axis=1)])):
            raise InputError(
                f"{path}: expected patients that the model has not seen, found none to use "
                f"({'; '.join(f'{n:,} cases: {reason}' for reason, n in left_out.items())}). If "
                "other people have the same ids, give this set's ids a prefix."
            )
        used = kind.compose(used.assign(unit=linked(used.namesakes, used.namesakes, used.copies)))
        images = (map(export.image, own) for own in used.sources)
        results = predictor.score(
            with_histories(export.contents.records, used, images), used.target
        )
        found = Engine(kind.scored(results, used.target), used.unit).overall(["external"])
        estimates += [replace(estimate, group={"external set": name}) for estimate in found]
        counts[name] = {"cases": len(used), "left_out": left_out}
    return estimates, counts
