"""Watch the champion: in served traffic, or on one batch. No stage runs."""

import logging
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pandas as pd

from vitrail.data.digests import Cache
from vitrail.data.groups import to_groups
from vitrail.data.manifest import Manifest, named_columns
from vitrail.errors import InputError, VitrailError
from vitrail.evidence.archive import REFERENCE, Archive
from vitrail.files import Json
from vitrail.kinds.base import Kind
from vitrail.monitoring import drift
from vitrail.monitoring.alerts import notify, raise_alerts
from vitrail.monitoring.features import Sample, all_traits
from vitrail.monitoring.labels import join_labels, unread_labels
from vitrail.monitoring.log import PredictionLog
from vitrail.monitoring.retention import expire
from vitrail.monitoring.watch import DRIFT, LABELS, Watch
from vitrail.problem.config import load_config
from vitrail.project.access import note_access
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger, read_ledger
from vitrail.reports import write_report
from vitrail.reports.dashboard import dashboard
from vitrail.stats.shifts import look_share
from vitrail.steps.use import open_bundle, open_input, open_predictor
from vitrail.text import counted, some

log = logging.getLogger(__name__)


def _champion(project: Project, ledger: Ledger) -> tuple[int, Sample, str]:
    """Its version, its reference, and what its alerts' ids are made from."""
    if (version := ledger.champion) is None:
        raise InputError("No model is champion, so there is no reference. See `vitrail status`.")
    archive, identity = Archive(project), ledger.identity(version)
    first = next(
        e
        for e in ledger.events("judged", version)
        if e["number"] > ledger.models[version]["number"]
    )
    digest = archive.listing(ledger, first["archive"])[REFERENCE]
    archive.require({REFERENCE: digest})
    reference = Sample.load(archive.path(digest))
    _require_patients("The champion's test set", reference.patients)
    return version, reference, load_key(project).pseudonym("alert", identity)


def _kinds(project: Project, ledger: Ledger) -> Callable[[int], Kind]:
    return cache(lambda version: open_bundle(project, ledger.identity(version)).kind)


def watch_traffic(project: Project, labels: Path | None = None) -> Json:
    """Look at the prediction log. Alerts go to the ledger, the dashboard and the webhook."""
    config, ledger = load_config(project.params), read_ledger(project)
    (version, reference, salt), settings = _champion(project, ledger), config.monitor
    kind_of, joined, unread = _kinds(project, ledger), None, list[Json]()
    note_access(project, "monitor", version=version)
    with PredictionLog(project) as served:
        expire(project, config, served)
        on_alerts = partial(raise_alerts, project, version, settings.min_shift)
        join = partial(
            join_labels,
            served,
            data=config.data,
            key=load_key(project),
            kind_of=kind_of,
            champion=version,
        )
        if labels and not (joined := join(labels, standing=False))["matched"]:
            raise InputError(
                f"{labels}: expected ids of logged predictions or of their studies, and none of "
                f"its {counted(joined['rows'], 'row')} has one. Use the `id` that /v1/predict gave."
            )
        if settings.labels and not labels:
            try:
                joined = join(project.root / Path(settings.labels).expanduser(), standing=True)
            except InputError as error:  # it must not blind the watch on drift
                on_alerts(unread := [unread_labels(salt, str(error))], time.time())
        kind, judged = kind_of(version), ledger.judgements[version]
        watch = Watch(served, version, kind, reference, judged, settings, salt, on_alerts)
        waiting = watch.look_at_traffic()
        watch.look_at_labels()
        windows, reviews = ([own["summary"] for own in watch.looks(s)] for s in (DRIFT, LABELS))
        challengers, looks = list(watch.challengers(kind_of)), served.looks()
    ledger = read_ledger(project)
    told = {
        alert["id"]: alert
        for own in (*windows, *reviews, {"alerts": unread})
        for alert in own["alerts"]
    }
    result = {
        "alerts": [alert | told.get(alert["id"], {}) for alert in ledger.alerts],
        "champion": version,
        "metric": kind.headline,
        "windows": len(windows),
        "window": windows[-1] if windows else None,
        "waiting": waiting,
        "labels": joined,
        "performance": reviews[-1] if reviews else None,
        "challengers": challengers,
        "report": str(project.reports / "monitor.html"),
        "synthetic": ledger.models[version]["synthetic"],
    }
    context = result | dashboard(looks, ledger, version, kind.headline, settings.min_shift)
    write_report(Path(result["report"]), "monitor", context | {"problem": config.problem})
    return result


def pass_on_alerts(project: Project) -> str | None:
    """Returns why the webhook failed. That must not hide the alerts, or stop a rollback."""
    try:
        notify(project, load_config(project.params).problem.name)
    except VitrailError as error:
        log.warning("%s The next look sends it again.", error)
        return str(error)
    return None


def check_batch(project: Project, source: Path) -> Json:
    """Compare a folder or a manifest with the champion's test set. Changes nothing."""
    config, ledger = load_config(project.params), read_ledger(project)
    (version, reference, salt), data = _champion(project, ledger), config.data
    manifest = open_input(
        project, source, open_bundle(project, identity := ledger.identity(version))
    )
    manifest = manifest.with_headers(named_columns(data), Cache(project.cache, False))
    manifest = manifest.without(data.exclude)
    _require_patients(source, _patients(manifest, data.patient_column))
    from vitrail.serving.batch import score_files

    predictor = open_predictor(project, identity)
    batch, bundle = score_files(predictor, manifest, measured=True), predictor.bundle
    manifest = manifest.select(rows := batch.results.index)
    patients = _patients(manifest, data.patient_column)
    _require_patients(source, patients, batch.unreadable)

    groups = pd.DataFrame(index=rows)
    for column, edges in bundle.bands.items():
        if (cells := manifest.column(column)) is not None:
            groups[column] = to_groups(column, cells, data.missing, edges)
    traits = all_traits(batch.traits, batch.places, groups, reference.columns("population"))
    sample = Sample.of(batch.results, traits, patients, patients.eq(_stand_ins(manifest)).any())
    rate = config.monitor.false_alarm_rate * look_share(1)
    found = drift.look(reference, sample, len(sample), config.monitor.min_shift, rate)
    alarms = found.alarms + drift.unreadable_shift(len(batch.unreadable), len(rows))
    return {
        "alerts": [shift.alert(salt) for shift in alarms],
        "champion": version,
        "cases": len(rows),
        "metric": bundle.kind.headline,
        "estimate": bundle.kind.estimated(batch.results),
        "compared": [shift.feature for shift in found.shifts],
        "not_compared": [column for column in bundle.bands if column not in groups],
        "unreadable": batch.unreadable,
        "synthetic": bundle.origin["synthetic"],
    }


def record_alerts(project: Project, result: Json) -> None:
    """Those of a batch."""
    min_shift = load_config(project.params).monitor.min_shift
    raise_alerts(project, result["champion"], min_shift, result["alerts"], time.time())


def _patients(manifest: Manifest, column: str | None) -> pd.Series:
    ids, own = manifest.column(column), _stand_ins(manifest)
    return own if ids is None else ids.mask(ids == "", own)


def _stand_ins(manifest: Manifest) -> pd.Series:
    return manifest.images.mask(manifest.images == "", "row " + manifest.images.index.astype(str))


def _require_patients(
    where: object, patients: pd.Series, unreadable: list[str] | None = None
) -> None:
    if (count := patients.nunique()) < drift.MIN_PATIENTS:
        raise InputError(
            f"{where}: expected cases of at least {drift.MIN_PATIENTS} patients to tell drift "
            f"from chance, found {counted(count, 'patient')}. Gather more."
            + (f" Not readable: {some(unreadable, 3)}." if unreadable else "")
        )
