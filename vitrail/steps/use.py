"""Use a published model on new images. These run no stage, and never wait for one."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from vitrail.data.delivery import is_manifest, open_files, open_manifest
from vitrail.data.digests import Cache
from vitrail.data.groups import to_groups
from vitrail.data.manifest import Manifest, named_columns, source_paths
from vitrail.errors import InputError
from vitrail.files import Json, require_folder
from vitrail.models.bundle import Bundle
from vitrail.monitoring import drift
from vitrail.problem.config import load_config
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger, record
from vitrail.text import counted, some

if TYPE_CHECKING:
    from vitrail.models.predictor import Predictor


def _open(project: Project, source: Path, identity: str) -> Manifest:
    if is_manifest(source):
        return open_manifest(source, load_config(project.params).data, project.root)
    bundle = Bundle.load(project.bundle(identity), identity)
    return open_files(source, series=bundle.preprocessing["stacks"])


def _predictor(project: Project, identity: str) -> "Predictor":
    from vitrail.models.predictor import Predictor

    return Predictor(project.bundle(identity), identity)


def predict(
    project: Project, source: Path, out: Path, model: str = "@champion", explain: bool = False
) -> Json:
    """Write predictions for a file, a folder or a manifest. Unreadable files get no row."""
    ledger = read_ledger(project)
    version = ledger.resolve(model)
    manifest = _open(project, source, ledger.identity(version))
    _check_output(project, source, manifest, out)
    maps = _folder_for_maps(source, manifest, out) if explain else None
    from vitrail.serving.batch import score_and_explain, score_files

    predictor = _predictor(project, ledger.identity(version))
    batch = (
        score_and_explain(predictor, manifest, maps) if maps else score_files(predictor, manifest)
    )
    inputs = batch.inputs
    predictor.bundle.kind.write_predictions(inputs, batch.results, out)
    return {
        "model": version,
        "out": str(out),
        "explanations": maps and str(maps),
        "predictions": len(inputs),
        "unreadable": batch.unreadable,
        "synthetic": predictor.bundle.origin["synthetic"],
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
        or any(place in p.resolve().parents for p in inputs)
    ):
        raise InputError(
            f"{folder}: the heat maps would go there, among the input or over other files. Pick "
            "another --out."
        )
    return folder


def monitor(project: Project, source: Path) -> Json:
    """Compare a folder or a manifest with the champion's test set. Changes nothing."""
    config, ledger = load_config(project.params), read_ledger(project)
    if ledger.champion is None:
        raise InputError("No model is champion, so there is no reference. See `vitrail status`.")
    identity, data = ledger.identity(ledger.champion), config.data
    reference, reference_patients = drift.load_reference(project.reference(identity))
    _require_patients("The champion's test set", reference_patients)
    manifest = _open(project, source, identity).with_headers(
        named_columns(data), Cache(project.cache, False)
    )
    manifest = manifest.without(data.exclude)
    _require_patients(source, _patients(manifest, data.patient_column))
    from vitrail.serving.batch import score_files

    predictor = _predictor(project, identity)
    batch = score_files(predictor, manifest, measured=True)
    rows = batch.results.index
    manifest = manifest.select(rows)
    patients = _patients(manifest, data.patient_column)
    _require_patients(source, patients, batch.unreadable)

    groups = pd.DataFrame(index=rows)
    for column, edges in predictor.bundle.bands.items():
        if (cells := manifest.column(column)) is not None:
            groups[column] = to_groups(column, cells, data.missing, edges)
    owed = [column for column in groups if f"population:{column}" in reference]
    observed = drift.features(
        batch.results, batch.measures, groups[owed], groups.drop(columns=owed)
    )

    reference_size, size = drift.effective_size(reference_patients), drift.effective_size(patients)
    if manifest.column(data.patient_column) is None:
        size *= reference_size / len(reference)  # assume as many images per patient as there
    shifts = drift.measure_shifts(reference, observed, reference_size, size)
    alarming = drift.alarming(shifts, config.monitor.min_shift, config.monitor.false_alarm_rate)
    alarming += drift.unreadable_shift(len(batch.unreadable), len(rows))
    return {
        "alerts": [shift.alert(identity) for shift in alarming],
        "champion": ledger.champion,
        "cases": len(rows),
        "compared": [shift.feature for shift in shifts],
        "not_compared": [column for column in predictor.bundle.bands if column not in groups],
        "unreadable": batch.unreadable,
        "synthetic": predictor.bundle.origin["synthetic"],
    }


def _patients(manifest: Manifest, column: str | None) -> pd.Series:
    ids = manifest.column(column)
    return manifest.images if ids is None else ids.mask(ids == "", manifest.images)


def _require_patients(
    where: object, patients: pd.Series, unreadable: list[str] | None = None
) -> None:
    if (count := patients.nunique()) < drift.MIN_PATIENTS:
        raise InputError(
            f"{where}: expected images of at least {drift.MIN_PATIENTS} patients to tell drift "
            f"from chance, found {counted(count, 'patient')}. Gather more."
            + (f" Not readable: {some(unreadable, 3)}." if unreadable else "")
        )


def record_alerts(project: Project, result: Json) -> list[Json]:
    """Enter a batch's alerts in the ledger, without the cell values that their messages quote."""
    alerts = [
        {
            "id": alert["id"],
            "kind": alert["kind"],
            "message": f"{alert['feature']} shifted by {alert['shift']:.2f}.",
        }
        for alert in result["alerts"]
    ]
    for alert in alerts:
        record(project, alert | {"event": "alert", "version": result["champion"]})
    return alerts
