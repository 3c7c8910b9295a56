"""Rehash the files that a model rests on, wherever the project holds a copy."""

from collections.abc import Iterator

import pandas as pd

from vitrail.backends.dvc_objects import md5_of, stores
from vitrail.data.store import FORMAT as STORE_FORMAT
from vitrail.data.store import Store, data_version
from vitrail.errors import VitrailError
from vitrail.evidence.aggregates import disagreements, load_aggregates
from vitrail.evidence.archive import RESULTS, SPLIT, STORE, Archive, files_in
from vitrail.evidence.rules import Report
from vitrail.files import Json, read_record, sha256_file, sha256_json
from vitrail.models.bundle import Bundle, identity_of
from vitrail.problem.federation import SITE
from vitrail.project.layout import Project
from vitrail.project.records import Records
from vitrail.project.shelf import published
from vitrail.release.ledger import Ledger
from vitrail.release.registry import is_mirrored, tracker, trained_bundle
from vitrail.stats.evaluation import Evaluation
from vitrail.stats.measuring import mean_level, measure_exactly


def check_model(report: Report, project: Project, ledger: Ledger, version: int) -> None:
    identity, archive = ledger.identity(version), Archive(project)
    with report.checking(f"version {version}'s bundle"):
        Bundle.load(published(project, identity), identity)
    with report.checking(
        f"version {version}'s archived data, config and starting weights"
    ) as found:
        found += archive.faults(archive.trained_on(ledger, version))
    if judged := ledger.grounds_of(version):
        with report.checking(f"version {version}'s metric, from its per-case results") as found:
            listing = archive.listing(ledger, judged["archive"])
            if (faults := list(archive.faults(listing))) or judged["archive"] in ledger.repacked:
                found += faults
                report.notes += [
                    "Test cases were withdrawn, so the metric was not computed again."
                ] * (not faults)
            else:
                found += _recomputed(
                    project, judged, pd.read_parquet(archive.path(listing[RESULTS]))
                )


def _recomputed(project: Project, judged: Json, results: pd.DataFrame) -> Iterator[str]:
    evaluation = load_aggregates(Records.of(project), judged)
    kind, stated = (
        Bundle.load(published(project, evaluation.candidate)).kind,
        evaluation.headline()[0],
    )
    if federation := evaluation.details.get("federation"):  # only the lead's cases are here
        here = {SITE: federation["lead"]}
        stated = next((e for e in evaluation.select("level") if e.group == here), stated)
    scored, patients = kind.scored(results, results.target), pd.factorize(results.patient)[0]
    value = mean_level(
        measure_exactly(scored, patients, [results.index.to_numpy()])[0], stated.name
    )
    if stated.value is not None and not abs(value - stated.value) < 1e-9:
        yield (
            f"Version {judged['version']}'s {stated.name} is on record as {stated.value:.4f}, but "
            f"its cases give {value:.4f}."
        )


def check_mlflow(report: Report, project: Project, ledger: Ledger, version: int) -> None:
    with report.checking("MLflow's alias and its copy of the model") as found:
        if not is_mirrored(project, ledger):
            found.append(
                f"MLflow's alias `champion` is not on the ledger's champion "
                f"({ledger.champion or 'none'}). `vitrail run` puts it back."
            )
        place, identity = ledger.models[version]["mlflow"], ledger.identity(version)
        with tracker(project).bundle_of(place, identity) as folder:
            Bundle.load(folder, identity)


def check_workspace(report: Report, project: Project, ledger: Ledger) -> None:
    """What the steps have left in artifacts/, which the next run would build on."""
    for what, faults in (
        ("store", _store),
        ("split and checks", _checks),
        ("bundle", _bundle),
        ("results", _results),
    ):
        with report.checking(f"the {what} in artifacts/") as found:
            found += faults(project, ledger)


def _store(project: Project, ledger: Ledger) -> Iterator[str]:
    folder = project.artifact(STORE)
    for shard in sorted(folder.glob("shards/*.bin")):
        if sha256_file(shard) != shard.stem:
            yield f"{shard}: this shard was changed."
    if not (folder / "store.json").exists():
        return
    stated = read_record(folder / "store.json", STORE_FORMAT)["data_version"]
    if data_version(pd.read_parquet(folder / "cases.parquet")) != stated:
        yield f"{folder / 'cases.parquet'}: its cases are not those of data version {stated[:12]}."
    store = Store(folder)
    arrays = store.arrays[store.arrays.shard != ""]
    if absent := [
        own for own in arrays.shard.unique() if not (folder / f"shards/{own}.bin").exists()
    ]:
        yield f"{folder / 'shards' / absent[0]}.bin: this shard is missing."
        return
    found = dict(
        zip(arrays.index, (own.digest() for own in store.images(arrays.index)), strict=True)
    )
    if (store.cases.source.map(found).fillna("") != store.cases.pixels).any():
        yield f"{folder / 'arrays.parquet'}: it leads cases to other pixels than their own."


def _checks(project: Project, ledger: Ledger) -> Iterator[str]:
    """Against dvc.lock. A check that said no is not in there, and lacks cleared.json."""
    if not (project.root / "dvc.lock").exists():
        return
    with stores(project.root) as own:
        listings = {folder: own.cache.listing(oid) for folder, oid in own.locked().items()}
    for step, last in (
        ("scan", "rows.parquet"),
        ("validate", "cleared.json"),
        (SPLIT, "split.parquet"),
        ("audit", "cleared.json"),
    ):
        folder = project.artifact(step)
        for name, md5 in listings.get(folder, {}).items() if (folder / last).exists() else []:
            if not (folder / name).is_file() or md5_of((folder / name).read_bytes()) != md5:
                yield f"{folder / name}: it is not as `{step}` left it."


def _bundle(project: Project, ledger: Ledger) -> Iterator[str]:
    if identity := identity_of(folder := trained_bundle(project)):
        try:
            Bundle.load(folder)
        except VitrailError as error:
            yield str(error)
        if ledger.version_of(identity) is None:
            yield f"{folder / 'bundle.json'}: it was changed, or is of no model in the ledger."


def _results(project: Project, ledger: Ledger) -> Iterator[str]:
    folder, path = project.artifact("evaluate"), project.artifact("gate") / "judgement.json"
    files = {name: sha256_file(own) for name, own in files_in(folder).items()}
    recorded = [entry["files"] for entry in ledger.events("scored")]
    if files and files not in recorded:
        nearest: Json = max(recorded, key=lambda own: len(own.items() & files.items()), default={})
        for name in sorted({name for name, _ in files.items() ^ nearest.items()}):
            yield f"{folder / name}: it is not as `evaluate` left it. Was a metric edited?"
    elif path.exists():
        judgement = read_record(path, 1)
        if sha256_json(judgement) in {entry["evidence"] for entry in ledger.events("judged")}:
            return
        # `dvc repro` judges without telling the ledger.
        policy = read_record(project.artifact("define") / "gate.json", 1)["policy"]
        if not files or judgement["policy"] != policy:
            yield f"{path}: it is not in the ledger, and has other gates than params.yaml had."
        else:
            yield from disagreements(Evaluation.load(folder), judgement, str(path))
