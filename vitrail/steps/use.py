"""Score files with a published model. It runs no stage, and never waits for one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.data.delivery import is_manifest, open_files, open_manifest, open_pairs
from vitrail.data.events import event_files
from vitrail.data.manifest import Manifest, source_paths
from vitrail.data.record_delivery import open_records
from vitrail.errors import InputError
from vitrail.files import Json, require_folder
from vitrail.models.bundle import Bundle
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.ledger import read_ledger
from vitrail.steps.prediction_folder import TABLE, PredictionFolder
from vitrail.steps.spreading import ray_address, score_on

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor
    from vitrail.serving.batch import ScoredBatch

_WORTH_A_CLUSTER = 500  # files


def chosen(project: Project, model: str) -> tuple[int, str]:
    """The version and identity of `@champion`, `@candidate` or a number, if its files are kept."""
    ledger = read_ledger(project)
    return (version := ledger.require_kept(ledger.resolve(model))), ledger.identity(version)


def open_bundle(project: Project, identity: str) -> Bundle:
    return Bundle.load(published(project, identity), identity)


def open_input(
    project: Project,
    source: Path,
    bundle: Bundle,
    fixed: Path | None = None,
    events: Path | None = None,
) -> Manifest:
    """Where a case has several images, the table has a column for each after the first."""
    others = bundle.kind.roles[1:]
    if fixed and not others:
        raise InputError(f"--fixed is for registration, and this is a `{bundle.kind.name}` model.")
    if others and not fixed:
        return open_pairs(source, bundle.kind.roles)
    if events and not (bundle.records and bundle.records.events):
        raise InputError("--events: this model reads none. Leave it out.")
    if bundle.records:
        data = load_config(project.params).data
        return open_records(
            source, data, project.root, bundle.records, events, bundle.takes_images, bundle.stacks
        )
    if is_manifest(source):
        data = load_config(project.params).data
        manifest = open_manifest(
            source, data.model_copy(update={"events": None, "inputs": []}), project.root
        )
    else:
        manifest = open_files(source, series=bundle.stacks)
    given = dict.fromkeys(others, str(fixed and fixed.absolute()))
    return replace(manifest, table=manifest.table.assign(**given))


def open_predictor(project: Project, identity: str) -> "Predictor":
    from vitrail.models.predictor import load_predictor

    return load_predictor(published(project, identity), identity)


def predict(
    project: Project,
    source: Path,
    out: Path,
    model: str = "@champion",
    explain: bool = False,
    fixed: Path | None = None,
    as_nifti: bool = False,
    events: Path | None = None,
    findings: Sequence[str] = (),
) -> Json:
    """Write predictions for a file, a folder or a manifest. Unreadable files get no row."""
    version, identity = chosen(project, model)
    bundle = open_bundle(project, identity)
    kind, manifest = bundle.kind, open_input(project, source, bundle, fixed, events)
    if as_nifti and not kind.writes_files:
        raise InputError(f"--nifti: a `{kind.name}` model writes no images. Leave it out.")

    from vitrail.serving.batch import Saving, cases_in, score_and_explain, score_files

    folder = None
    if kind.writes_files:
        folder = PredictionFolder(out, cases_in(manifest, bundle), manifest.root)
        folder.check(project, [source, *(manifest.root / name for name in manifest.images)])
    else:
        _check_output(project, source, manifest, out)
    maps = _folder_for_maps(source, manifest, out) if explain else None
    note_access(project, "predict", required=False, version=version, files=len(manifest.images))

    def score(saving: Saving | None) -> "ScoredBatch":
        address = ray_address(project)
        if (
            address
            and not (maps or saving or findings or bundle.records)
            and len(manifest.images) >= _WORTH_A_CLUSTER
        ):
            return score_on(address, published(project, identity), bundle, manifest)
        predictor = open_predictor(project, identity).asked(findings)
        return (
            score_and_explain(predictor, manifest, maps, saving)
            if maps
            else score_files(predictor, manifest, saving=saving)
        )

    if folder:
        with folder.filling() as scratch:
            batch = score(Saving(scratch, folder.stems, identity, as_nifti))
            kind.write_predictions(
                batch.inputs, batch.results.assign(model=version), scratch / TABLE
            )
    else:
        batch = score(None)
        kind.write_predictions(batch.inputs, batch.results, out)
    return {
        "model": version,
        "out": str(out),
        "explanations": maps and str(maps),
        "predictions": len(batch.inputs),
        "unreadable": batch.unreadable,
        "remarks": kind.remarks(batch.results) + batch.lacking(),
        "synthetic": bundle.origin["synthetic"],
    }


def _check_output(project: Project, source: Path, manifest: Manifest, out: Path) -> None:
    if out.is_dir():
        raise InputError(f"--out {out}: expected a file name, found a folder. Add one.")
    if project.manages(out):
        raise InputError(
            f"--out {out}: that is one of the project's own files. Pick another place."
        )
    require_folder(out.parent)
    if not out.exists():
        return
    own = source_paths(load_config(project.params).data, project.root)[0]
    own_events = event_files(manifest.events) if manifest.events else []
    sources = [source, own, *own_events, *(manifest.root / name for name in manifest.images)]
    if any(path.exists() and path.samefile(out) for path in sources):
        raise InputError(
            f"--out {out}: that is source data, which is never changed. Pick a new file."
        )


def _folder_for_maps(source: Path, manifest: Manifest, out: Path) -> Path:
    """It is replaced whole, so it must hold nothing but an earlier run's maps."""
    folder = out.with_name(f"{out.stem}-explanations")
    place, inputs = folder.resolve(), (manifest.root / name for name in manifest.images)
    ours = not folder.exists() or (
        folder.is_dir() and all(re.fullmatch(r"map-\d+\.png", own.name) for own in folder.iterdir())
    )
    if (
        not ours
        or place.is_relative_to(source.resolve())
        or any(isinstance(p, Path) and place in p.resolve().parents for p in inputs)
    ):
        raise InputError(
            f"{folder}: the heat maps would go there, among the input or over other files. Pick "
            "another --out."
        )
    return folder
