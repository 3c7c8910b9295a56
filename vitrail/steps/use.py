"""Score files with a published model. It runs no stage, and never waits for one."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from vitrail.data.delivery import is_manifest, open_files, open_manifest
from vitrail.data.manifest import Manifest, source_paths
from vitrail.errors import InputError
from vitrail.files import Json, require_folder
from vitrail.models.bundle import Bundle
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.layout import Project
from vitrail.project.shelf import published
from vitrail.release.ledger import read_ledger
from vitrail.steps.spreading import ray_address, score_on

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor

_WORTH_A_CLUSTER = 500  # files


def open_input(project: Project, source: Path, identity: str) -> Manifest:
    if is_manifest(source):
        return open_manifest(source, load_config(project.params).data, project.root)
    bundle = Bundle.load(published(project, identity), identity)
    return open_files(source, series=bundle.preprocessing["stacks"])


def open_predictor(project: Project, identity: str) -> "Predictor":
    from vitrail.models.predictor import Predictor

    return Predictor(published(project, identity), identity)


def predict(
    project: Project, source: Path, out: Path, model: str = "@champion", explain: bool = False
) -> Json:
    """Write predictions for a file, a folder or a manifest. Unreadable files get no row."""
    ledger = read_ledger(project)
    version = ledger.require_kept(ledger.resolve(model))
    manifest = open_input(project, source, ledger.identity(version))
    _check_output(project, source, manifest, out)
    maps = _folder_for_maps(source, manifest, out) if explain else None
    note_access(project, "predict", required=False, version=version, files=len(manifest.images))
    from vitrail.serving.batch import score_and_explain, score_files

    identity = ledger.identity(version)
    if (address := ray_address(project)) and not maps and len(manifest.images) >= _WORTH_A_CLUSTER:
        bundle = Bundle.load(folder := published(project, identity), identity)
        batch = score_on(address, folder, bundle.preprocessing["bag_column"], manifest)
    else:
        bundle = (predictor := open_predictor(project, identity)).bundle
        batch = (
            score_and_explain(predictor, manifest, maps)
            if maps
            else score_files(predictor, manifest)
        )
    inputs = batch.inputs
    bundle.kind.write_predictions(inputs, batch.results, out)
    return {
        "model": version,
        "out": str(out),
        "explanations": maps and str(maps),
        "predictions": len(inputs),
        "unreadable": batch.unreadable,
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
    sources = [source, own, *(manifest.root / name for name in manifest.images)]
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
